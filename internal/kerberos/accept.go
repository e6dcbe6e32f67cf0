package kerberos

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"sync"
	"time"

	"github.com/jcmturner/gokrb5/v8/iana/flags"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"

	"github.com/nimbo-project/nimbo/internal/reload"
)

// An Acceptor checks the logins to one service. It needs no KDC, and is safe for concurrent use.
type Acceptor struct {
	config  *Config
	service principal
	keys    *reload.Value[*keytab.Keytab]
	skew    time.Duration
	now     func() time.Time

	mu sync.Mutex
	// seen has a hash of each authenticator that is still fresh, by its minute. The library's own cache goes by name and
	// microsecond, which the supervisors of a large cluster share now and then.
	seen map[time.Time]map[[16]byte]bool
}

// NewAcceptor returns the Acceptor of a principal.
func (c *Config) NewAcceptor(name, keytabFile string) (*Acceptor, error) {
	service, err := parsePrincipal(name, c.library.LibDefaults.DefaultRealm)
	if err != nil {
		return nil, err
	}
	a := &Acceptor{config: c, service: service, skew: c.library.LibDefaults.Clockskew, now: time.Now, seen: map[time.Time]map[[16]byte]bool{}}
	if a.keys, err = watchKeytab(keytabFile, service); err != nil {
		return nil, err
	}
	return a, nil
}

// Check asks the KDC whether the keytab has the service's current key.
func (a *Acceptor) Check(ctx context.Context) error {
	_, err := (&Login{config: a.config, self: a.service, keys: a.keys, tickets: map[target]*ticket{}}).Check(ctx)
	return err
}

// Accept checks a client's first token, which came from an address.
func (a *Acceptor) Accept(token []byte, from net.IP) (_ *Context, err error) {
	defer guard("the ticket or its authenticator", &err)
	data, err := unenvelop(token)
	if err != nil {
		return nil, err
	}
	var request messages.APReq
	if err := request.Unmarshal(data); err != nil {
		return nil, fmt.Errorf("the request is malformed: %.200s", err.Error())
	}
	if err := a.open(&request.Ticket); err != nil {
		return nil, err
	}
	// Only the ticket is the KDC's word. The client writes the authenticator.
	ticket := &request.Ticket.DecryptedEncPart
	client := principal{name: ticket.CName, realm: ticket.CRealm}
	c := &Context{Client: client.String(), key: ticket.Key, acceptor: true}
	if err := a.checkTicket(ticket, from); err != nil {
		return nil, fmt.Errorf("the ticket of %q %w", c.Client, err)
	}
	if err := a.authenticate(&request, client, c); err != nil {
		return nil, fmt.Errorf("%q: %w", c.Client, err)
	}
	return c, nil
}

// open decrypts a ticket that is for this service.
func (a *Acceptor) open(ticket *messages.Ticket) error {
	if wanted := (principal{name: ticket.SName, realm: ticket.Realm}); !wanted.equal(a.service) {
		return fmt.Errorf("the ticket is for %.200q, and this service is %s; check the client's serviceName and the host that it dials", wanted, a.service)
	}
	key, _, err := a.keys.Current().GetEncryptionKey(a.service.name, a.service.realm, ticket.EncPart.KVNO, ticket.EncPart.EType)
	if err != nil {
		return fmt.Errorf("the keytab has no AES key of version %d and type %d, which the ticket needs", ticket.EncPart.KVNO, ticket.EncPart.EType)
	}
	if ticket.Decrypt(key) != nil {
		return errors.New("the ticket is damaged, or the keytab's key is not the KDC's")
	}
	return nil
}

// checkTicket's error continues a sentence about the ticket.
func (a *Acceptor) checkTicket(ticket *messages.EncTicketPart, from net.IP) error {
	switch now := a.now(); {
	case now.Sub(ticket.EndTime) > a.skew:
		return fmt.Errorf("expired at %s", ticket.EndTime.Format(time.RFC3339))
	case ticket.StartTime.Sub(now) > a.skew || types.IsFlagSet(&ticket.Flags, flags.Invalid):
		return fmt.Errorf("is not valid until %s; compare this host's clock with the KDC's", ticket.StartTime.Format(time.RFC3339))
	case len(ticket.CAddr) > 0 && !types.HostAddressesContains(ticket.CAddr, types.HostAddressFromNetIP(from)):
		return fmt.Errorf("is bound to other addresses than %s", from)
	}
	return nil
}

// authenticate checks that the sender holds the ticket's key, and gives the context its own.
func (a *Acceptor) authenticate(request *messages.APReq, client principal, c *Context) error {
	if err := checkCipher(c.key); err != nil {
		return err
	}
	if request.DecryptAuthenticator(c.key) != nil {
		return errors.New("the authenticator is damaged, or was not made with the ticket's key")
	}
	authenticator := &request.Authenticator
	if claimed := (principal{name: authenticator.CName, realm: authenticator.CRealm}); !claimed.equal(client) {
		return fmt.Errorf("the authenticator claims to be from %.200q", claimed)
	}
	if off := authenticator.CTime.Sub(a.now()); off.Abs() > a.skew {
		return fmt.Errorf("the client's clock is %v off this host's, and clockskew allows %v", off.Round(time.Second), a.skew)
	}
	if a.replayed(request.EncryptedAuthenticator.Cipher, authenticator.CTime) {
		return errors.New("the authenticator has been used before, so this is a replay")
	}
	if types.IsFlagSet(&request.APOptions, flags.APOptionMutualRequired) {
		return errors.New("the client asks for mutual authentication, which Storm's do not; the SASL exchange proves the server anyway")
	}
	c.sequence = uint64(uint32(authenticator.SeqNumber)) // some clients send it signed
	if len(authenticator.SubKey.KeyValue) > 0 {
		c.key = authenticator.SubKey
	}
	return checkCipher(c.key)
}

// replayed notes an authenticator, and reports whether it was known.
func (a *Acceptor) replayed(ciphertext []byte, made time.Time) bool {
	sum := sha256.Sum256(ciphertext)
	hash, minute := [16]byte(sum[:]), made.UTC().Truncate(time.Minute)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.seen[minute] == nil {
		maps.DeleteFunc(a.seen, func(m time.Time, _ map[[16]byte]bool) bool { return a.now().Sub(m) > a.skew+2*time.Minute })
		a.seen[minute] = map[[16]byte]bool{}
	}
	known := a.seen[minute][hash]
	a.seen[minute][hash] = true
	return known
}
