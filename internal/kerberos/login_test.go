package kerberos

import (
	"bufio"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

const service = "storm/localhost"

// shake logs in, has each side check a message of the other's, and returns who the server takes the client for.
func shake(t *testing.T, l *Login, a *Acceptor) (string, error) {
	token, client, err := l.Initiate(t.Context(), "storm", "LocalHost")
	if err != nil {
		return "", err
	}
	server, err := a.Accept(token, nil)
	if err != nil {
		return "", err
	}
	if _, err := server.Unwrap(must(server.Wrap([]byte("reflected")))); err == nil {
		t.Error("the server took its own message")
	}
	_, toClient := client.Unwrap(must(server.Wrap([]byte("offer"))))
	_, toServer := server.Unwrap(must(client.Wrap([]byte("choice"))))
	return server.Client, errors.Join(toClient, toServer)
}

func wantLogin(t *testing.T, l *Login, a *Acceptor, want string) {
	t.Helper()
	if got, err := shake(t, l, a); err != nil || got != want+"@"+testbed.RealmName {
		t.Fatalf("got %q, %v; want %s", got, err, want)
	}
}

func TestLoginsFromKeytabsAndCaches(t *testing.T) {
	t.Parallel()
	realm := testbed.NewRealm(t)
	acceptor := must(must(LoadConfig(realm.Conf)).NewAcceptor(service, realm.Keytab(service)))
	alice, bob := realm.Keytab("alice", "+requires_preauth"), realm.Keytab("bob", "-e", "aes256-cts-hmac-sha384-192")
	cache := realm.Kinit("alice", alice)
	must(0, acceptor.Check(t.Context()))
	for _, c := range []struct {
		credentials Credentials
		want        string
	}{
		{Credentials{Principal: "alice", Keytab: alice}, "alice"},
		{Credentials{Principal: "bob@" + testbed.RealmName, Keytab: "FILE:" + bob}, "bob"},
		{Credentials{UseCache: true, Cache: cache}, "alice"},
		{Credentials{UseCache: true, Cache: cache, Principal: "bob", Keytab: bob}, "bob"},
	} {
		wantLogin(t, must(NewLogin(realm.Conf, c.credentials)), acceptor, c.want)
	}

	keys := string(must(os.ReadFile(alice)))
	realm.Admin("cpw", "-randkey", "bob")
	for want, credentials := range map[string]Credentials{
		"no such file":           {Principal: "alice", Keytab: alice + ".gone"},
		"is not a keytab":        {Principal: "alice", Keytab: write(t, "keytab", keys[:30])},
		`only of ["alice@`:       {Principal: "carol", Keytab: alice},
		"log in as bob@":         {Principal: "bob", Keytab: bob},
		"run kinit":              {UseCache: true, Cache: cache + ".gone"},
		"is malformed":           {UseCache: true, Cache: write(t, "cache", "")},
		"is of type KEYRING":     {UseCache: true, Cache: "KEYRING:persistent:0"},
		"cache is of alice@NIMB": {UseCache: true, Cache: cache, Principal: "bob"},
	} {
		l, err := NewLogin(realm.Conf, credentials)
		if err == nil {
			_, err = shake(t, l, acceptor)
		}
		wantError(t, err, want)
	}
}

func TestRotatedKeytabsArePickedUp(t *testing.T) {
	t.Parallel()
	realm := testbed.NewRealm(t)
	ours, theirs := realm.Keytab(service), realm.Keytab("alice")
	acceptor := must(must(LoadConfig(realm.Conf)).NewAcceptor(service, ours))
	before := must(NewLogin(realm.Conf, Credentials{Principal: "alice", Keytab: theirs}))
	after := must(NewLogin(realm.Conf, Credentials{Principal: "alice", Keytab: theirs}))
	wantLogin(t, before, acceptor, "alice")

	realm.Admin("ktadd", "-k", ours, service)
	realm.Admin("ktadd", "-k", theirs, "alice")
	wantLogin(t, after, acceptor, "alice")
	wantLogin(t, before, acceptor, "alice") // with its ticket under the old key

	write(t, ours, "half-written")
	wantLogin(t, after, acceptor, "alice")
}

func TestALoginOutlivesItsTicketsAndAKDCOutage(t *testing.T) {
	t.Parallel()
	realm := testbed.NewRealm(t)
	acceptor := must(must(LoadConfig(realm.Conf)).NewAcceptor(service, realm.Keytab(service)))
	acceptor.skew = 2 * time.Second
	l := must(NewLogin(realm.Conf, Credentials{Principal: "nimbus", Keytab: realm.Keytab("nimbus", "-maxlife", "4s")}))
	wantLogin(t, l, acceptor, "nimbus")
	time.Sleep(7 * time.Second)
	realm.Stop()
	_, err := shake(t, l, acceptor)
	wantError(t, err, "log in as nimbus@")

	realm.Start()
	realm.Admin("modprinc", "-maxlife", "1h", "nimbus")
	wantLogin(t, l, acceptor, "nimbus")
	realm.Stop()
	wantLogin(t, l, acceptor, "nimbus")
}

func TestJavaUsesARenewedTicketAfterTheFirstHasExpired(t *testing.T) {
	t.Parallel()
	realm := testbed.NewRealm(t)
	config := must(LoadConfig(realm.Conf))
	acceptor := must(config.NewAcceptor(service, realm.Keytab(service)))
	jaas := testbed.JAASOf(t, map[string]string{"StormClient": testbed.KeytabLogin("alice", realm.Keytab("alice", "-maxlife", "15s"))})
	java := realm.Java("-D"+testbed.JAASKey+"="+jaas, "testdata/Holder.java")
	java.Stderr = t.Output()
	in, out := must(java.StdinPipe()), bufio.NewScanner(must(java.StdoutPipe()))
	must(0, java.Start())
	defer func() { _ = java.Wait() }()
	defer in.Close()

	out.Scan()
	first, renewed := out.Text(), out.Text()
	_, old, _, err := readCredential(first)
	must(0, err)
	testbed.Eventually(t, time.Minute, "a renewal", func() bool {
		renewed = must(config.RenewCredential(first))
		return renewed != first
	})
	if !old.worn() {
		t.Error("a fresh ticket was renewed")
	}
	_, err = must(LoadConfig(write(t, "other.conf", "[libdefaults]\ndefault_realm = OTHER"))).RenewCredential(first)
	if old.valid() {
		wantError(t, err, "which krb5.conf does not name")
	}
	time.Sleep(time.Until(old.end))
	if _, err := config.RenewCredential(first); !errors.Is(err, ErrPastRenewal) {
		t.Errorf("renewing an expired ticket: %v", err)
	}

	fmt.Fprintln(in, renewed)
	out.Scan()
	if c, err := acceptor.Accept(must(base64.StdEncoding.DecodeString(out.Text())), nil); err != nil || c.Client != "alice@"+testbed.RealmName {
		t.Errorf("Java's login with the renewed ticket: %v", err)
	}
	for size := 0; size < len(first); size += 4 {
		_, err := config.RenewCredential(first[:size])
		wantError(t, err, "not a ticket of AutoTGT's")
	}
}

func TestConfigsAsSystemsWriteThem(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "site.conf"), "[realms]\nA.TEST =\n{\n kdc = tcp/two:88\n}\n[libdefaults]\ndefault_realm = LATER")
	write(t, filepath.Join(dir, "site.conf.rpmsave"), "[libdefaults]\nclockskew = 1")
	text := "\ufeff[libdefaults]\n default_realm = A.TEST\n dns_canonicalize_hostname = fallback\n" +
		"[realms]\n A.TEST = {\n  kdc = one:88\n  auth_to_local_names = {\n   kdc = no\n  }\n }\n[domain_realm]\n .b = B.TEST\nincludedir " + dir
	c := must(LoadConfig(write(t, "krb5.conf", strings.ReplaceAll(text, "\n", "\r\n")))).library
	if d := c.LibDefaults; d.DefaultRealm != "A.TEST" || d.Clockskew != 5*time.Minute || c.ResolveRealm("host.b") != "B.TEST" ||
		len(c.Realms) != 1 || !slices.Equal(c.Realms[0].KDC, []string{"one:88", "two:88"}) {
		t.Errorf("got %+v", c)
	}

	circle := filepath.Join(t.TempDir(), "krb5.conf")
	_, err := LoadConfig(write(t, circle, "include "+circle))
	wantError(t, err, "in a circle")
	_, err = LoadConfig(write(t, "krb5.conf", "include "+circle+".gone"))
	wantError(t, err, "no such file")
}
