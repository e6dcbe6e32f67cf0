package kerberos

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/jcmturner/gokrb5/v8/gssapi"
	"github.com/jcmturner/gokrb5/v8/iana/chksumtype"
	"github.com/jcmturner/gokrb5/v8/iana/nametype"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
	"golang.org/x/sync/singleflight"

	"github.com/nimbo-project/nimbo/internal/reload"
)

const lookupTimeout = 2 * time.Second

// Credentials say where a client's first ticket comes from. With both a cache and a keytab, the keytab is for when the cache
// has no ticket of the principal.
type Credentials struct {
	Principal string // which a keytab needs
	Keytab    string
	UseCache  bool
	Cache     string // the default is kinit's
}

// A Login gets and keeps one client's tickets. It is safe for concurrent use.
type Login struct {
	config *Config
	Credentials
	self principal
	keys *reload.Value[*keytab.Keytab] // nil without a keytab

	flight  singleflight.Group
	mu      sync.Mutex
	tickets map[target]*ticket
}

// A target is a service on a host. The zero value stands for the ticket-granting ticket.
type target struct{ service, host string }

// NewLogin reads krb5.conf as LoadConfig does, and the keytab if there is one. It asks no KDC.
func NewLogin(krb5Conf string, credentials Credentials) (*Login, error) {
	c, err := LoadConfig(krb5Conf)
	if err != nil {
		return nil, err
	}
	l := &Login{config: c, Credentials: credentials, tickets: map[target]*ticket{}}
	if l.Keytab == "" && !l.UseCache {
		return nil, errors.New("a Kerberos login needs a keytab or a ticket cache")
	}
	if l.Keytab != "" || l.Principal != "" {
		l.self, err = parsePrincipal(l.Principal, c.library.LibDefaults.DefaultRealm)
	}
	if l.Keytab != "" && err == nil {
		l.keys, err = watchKeytab(l.Keytab, l.self)
	}
	return l, err
}

// Check gets the ticket-granting ticket, and returns whose it is.
func (l *Login) Check(ctx context.Context) (string, error) {
	t, err := l.ticket(ctx, target{})
	if err != nil {
		return "", err
	}
	return t.client.String(), nil
}

// Prepare makes sure of a ticket for a service. Called now and then, it keeps one at hand through a KDC's outage.
func (l *Login) Prepare(ctx context.Context, service, host string) error {
	_, err := l.ticket(ctx, target{service, host})
	return err
}

// Forget drops a ticket that its service has refused, as it does after it has lost an old key.
func (l *Login) Forget(service, host string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.tickets, target{service, host})
}

// Initiate returns the first token of a login to a service.
func (l *Login) Initiate(ctx context.Context, service, host string) (token []byte, _ *Context, err error) {
	t, err := l.ticket(ctx, target{service, host})
	if err != nil {
		return nil, nil, err
	}
	defer guard("the ticket", &err)
	authenticator, err := newAuthenticator(t.client)
	if err == nil {
		token, err = t.present(authenticator)
	}
	return token, &Context{Client: t.client.String(), key: t.key, sequence: uint64(authenticator.SeqNumber)}, cmp.Or(err, checkCipher(t.key))
}

// newAuthenticator asks for integrity alone, in the checksum of RFC 4121, which has no channel bindings here.
func newAuthenticator(client principal) (types.Authenticator, error) {
	const bindings = 16
	a, err := types.NewAuthenticator(client.realm, client.name)
	checksum := append(binary.LittleEndian.AppendUint32(nil, bindings), make([]byte, bindings)...)
	a.Cksum = types.Checksum{CksumType: chksumtype.GSSAPI, Checksum: binary.LittleEndian.AppendUint32(checksum, gssapi.ContextFlagInteg)}
	return a, err
}

func (t *ticket) present(authenticator types.Authenticator) ([]byte, error) {
	request, err := messages.NewAPReq(t.sealed, t.key, authenticator)
	if err != nil {
		return nil, err
	}
	data, err := request.Marshal()
	if err != nil {
		return nil, err
	}
	return envelop(data)
}

// ticket returns a valid one. It waits for the KDC only if it has none, and replaces a worn one in the background.
func (l *Login) ticket(ctx context.Context, to target) (*ticket, error) {
	l.mu.Lock()
	t := l.tickets[to]
	l.mu.Unlock()
	if !t.worn() {
		return t, nil
	}
	fetched := l.refresh(to)
	if t.valid() {
		return t, nil
	}
	select {
	case result := <-fetched:
		t, _ = result.Val.(*ticket)
		return t, result.Err
	case <-ctx.Done():
		return nil, fmt.Errorf("wait for the KDC: %w", context.Cause(ctx))
	}
}

// refresh fetches a ticket on a goroutine of its own, since the library's calls take no context.
func (l *Login) refresh(to target) <-chan singleflight.Result {
	return l.flight.DoChan(to.service+"/"+to.host, func() (any, error) {
		t, err := l.fetch(to)
		if err != nil {
			return nil, err
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.tickets[to] = t
		return t, nil
	})
}

func (l *Login) fetch(to target) (*ticket, error) {
	if to == (target{}) {
		return l.fetchGranting()
	}
	l.mu.Lock()
	granting := l.tickets[target{}]
	l.mu.Unlock()
	if !granting.worn() { // a worn one would grant only what is left of its own life
		if t, err := l.fetchService(granting, to); err == nil {
			return t, nil
		}
	}
	result := <-l.refresh(target{})
	if result.Err != nil {
		return nil, result.Err
	}
	return l.fetchService(result.Val.(*ticket), to)
}

func (l *Login) fetchGranting() (t *ticket, err error) {
	if l.UseCache {
		t, err = l.config.readCache(l.Cache)
		if err == nil && l.Principal != "" && !t.client.equal(l.self) {
			err = fmt.Errorf("the ticket cache is of %s, not of %s; run kinit", t.client, l.self)
		}
		if err == nil || l.keys == nil {
			return t, err
		}
	}
	return l.config.logIn(l.self, l.keys.Current())
}

// fetchService asks the realm that krb5.conf gives the host, or else the client's own, which may refer it on.
func (l *Login) fetchService(granting *ticket, to target) (*ticket, error) {
	host := qualify(to.host)
	realm := cmp.Or(l.config.library.ResolveRealm(host), granting.client.realm)
	if realm != granting.client.realm {
		reply, err := l.config.exchange(granting, ticketGranter(realm), granting.client.realm, false)
		if err != nil {
			return nil, err
		}
		granting = ticketOf(reply)
	}
	reply, err := l.config.exchange(granting, types.PrincipalName{NameType: nametype.KRB_NT_SRV_HST, NameString: []string{to.service, host}}, realm, false)
	if err != nil {
		return nil, err
	}
	return ticketOf(reply), nil
}

// qualify names a host as Java's Kerberos does: in lower case, and by its canonical name only if that extends it.
func qualify(host string) string {
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	if net.ParseIP(host) != nil {
		return host
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	if canonical := CanonicalName(ctx, host); strings.HasPrefix(canonical, host+".") {
		return canonical
	}
	return host
}

// CanonicalName returns the name that DNS gives a host's address, in lower case, or else the host.
func CanonicalName(ctx context.Context, host string) string {
	addresses, _ := net.DefaultResolver.LookupHost(ctx, host)
	for _, address := range addresses {
		if names, _ := net.DefaultResolver.LookupAddr(ctx, address); len(names) > 0 {
			return strings.ToLower(strings.TrimSuffix(names[0], "."))
		}
	}
	return host
}
