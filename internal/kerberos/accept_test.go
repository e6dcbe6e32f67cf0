package kerberos

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jcmturner/gokrb5/v8/iana/etypeID"
	"github.com/jcmturner/gokrb5/v8/iana/flags"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantError(t *testing.T, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got %v, want an error with %q", err, phrase)
	}
}

func write(tb testing.TB, path, text string) string {
	if !filepath.IsAbs(path) {
		path = filepath.Join(tb.TempDir(), path)
	}
	must(0, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// An issuer makes tickets as a KDC would, so that a test can have any.
type issuer struct {
	keys     *keytab.Keytab
	acceptor *Acceptor
}

func newIssuer(tb testing.TB) issuer {
	keys := keytab.New()
	for _, name := range []string{"storm/localhost", "HTTP/localhost"} {
		must(0, keys.AddEntry(name, "R", name, time.Unix(0, 0), 1, etypeID.AES256_CTS_HMAC_SHA1_96))
	}
	config := must(LoadConfig(write(tb, "krb5.conf", "[libdefaults]\ndefault_realm = R")))
	return issuer{keys, must(config.NewAcceptor("storm/localhost", write(tb, "keytab", string(must(keys.Marshal())))))}
}

// A request is a login that a test may spoil before it is sealed.
type request struct {
	service       string
	start, end    time.Time
	authenticator types.Authenticator
	sealed        func(*messages.APReq)
}

func (i issuer) token(spoil func(*request)) []byte {
	alice := must(parsePrincipal("alice", "R"))
	r := &request{service: "storm/localhost", start: time.Now(), end: time.Now().Add(time.Hour), sealed: func(*messages.APReq) {}}
	r.authenticator = must(newAuthenticator(alice))
	spoil(r)
	sealed, key, err := messages.NewTicket(alice.name, "R", must(parsePrincipal(r.service, "R")).name, "R", types.NewKrbFlags(),
		i.keys, etypeID.AES256_CTS_HMAC_SHA1_96, 1, r.start, r.start, r.end, r.end)
	message := must(messages.NewAPReq(must(sealed, err), key, r.authenticator))
	r.sealed(&message)
	return must(envelop(must(message.Marshal())))
}

func TestBadLoginsAreRefusedWithTheCause(t *testing.T) {
	i := newIssuer(t)
	sealed := func(edit func(*messages.APReq)) func(*request) { return func(r *request) { r.sealed = edit } }
	for want, spoil := range map[string]func(*request){
		`is for "HTTP/localhost@R"`:   func(r *request) { r.service = "HTTP/localhost" }, // which the keytab has too
		"expired at":                  func(r *request) { r.end = time.Now().Add(-time.Hour) },
		"is not valid until":          func(r *request) { r.start = time.Now().Add(time.Hour) },
		"the client's clock is -10m":  func(r *request) { r.authenticator.CTime = time.Now().Add(-10 * time.Minute) },
		`claims to be from "admin@R"`: func(r *request) { r.authenticator.CName.NameString = []string{"admin"} },
		`claims to be from "alice@S"`: func(r *request) { r.authenticator.CRealm = "S" },
		"the session key is RC4":      func(r *request) { must(0, r.authenticator.GenerateSeqNumberAndSubKey(etypeID.RC4_HMAC, 16)) },
		"no AES key of version 2":     sealed(func(m *messages.APReq) { m.Ticket.EncPart.KVNO = 2 }),
		"the ticket is damaged":       sealed(func(m *messages.APReq) { m.Ticket.EncPart.Cipher[20]++ }),
		"authenticator is damaged":    sealed(func(m *messages.APReq) { m.EncryptedAuthenticator.Cipher[20]++ }),
		"authenticator is malformed":  sealed(func(m *messages.APReq) { m.Ticket.EncPart.Cipher = m.Ticket.EncPart.Cipher[:5] }),
		"mutual authentication":       sealed(func(m *messages.APReq) { types.SetFlag(&m.APOptions, flags.APOptionMutualRequired) }),
	} {
		_, err := i.acceptor.Accept(i.token(spoil), nil)
		wantError(t, err, want)
	}

	token := i.token(func(*request) {})
	for size := range len(token) {
		_, err := i.acceptor.Accept(token[:size], nil)
		wantError(t, err, "cut short")
	}
	if c := must(i.acceptor.Accept(token, nil)); c.Client != "alice@R" {
		t.Errorf("the client is %s", c.Client)
	}
	_, err := i.acceptor.Accept(token, nil)
	wantError(t, err, "replay")
}

func TestLoginsOfOneMicrosecondAreNoReplay(t *testing.T) {
	i, now := newIssuer(t), time.Now()
	for range 3 {
		if _, err := i.acceptor.Accept(i.token(func(r *request) { r.authenticator.CTime, r.authenticator.Cusec = now, 7 }), nil); err != nil {
			t.Error(err)
		}
	}
}

func TestOldAuthenticatorsAreForgotten(t *testing.T) {
	a, now := newIssuer(t).acceptor, time.Now()
	a.now = func() time.Time { return now }
	for range 100 {
		now = now.Add(time.Minute)
		a.replayed([]byte(now.String()), now)
	}
	if !a.replayed([]byte(now.Add(-a.skew).String()), now.Add(-a.skew)) || len(a.seen) > 10 {
		t.Errorf("one within the skew was forgotten, or %d minutes are kept", len(a.seen))
	}
}

func FuzzAccept(f *testing.F) {
	i := newIssuer(f)
	f.Add(i.token(func(*request) {}))
	f.Add(i.token(func(r *request) { r.sealed = func(m *messages.APReq) { m.EncryptedAuthenticator.Cipher = []byte{1} } }))
	f.Fuzz(func(t *testing.T, token []byte) {
		c, err := i.acceptor.Accept(token, net.IPv6loopback)
		if err != nil {
			return
		}
		if c.Client != "alice@R" {
			t.Errorf("admitted %q, who never had a ticket", c.Client)
		}
		if _, err := c.Unwrap(token); err == nil {
			t.Error("the request passed for a signed message")
		}
	})
}
