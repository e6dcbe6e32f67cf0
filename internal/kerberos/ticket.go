package kerberos

import (
	"fmt"
	"slices"
	"time"

	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
)

// A ticket is what its holder knows of one.
type ticket struct {
	sealed     messages.Ticket
	key        types.EncryptionKey
	client     principal
	start, end time.Time
}

func ticketOf(reply *messages.KDCRepFields) *ticket {
	part := &reply.DecryptedEncPart
	t := &ticket{sealed: reply.Ticket, key: part.Key, client: principal{name: reply.CName, realm: reply.CRealm}, start: part.StartTime, end: part.EndTime}
	if t.start.IsZero() {
		t.start = part.AuthTime
	}
	return t
}

// valid takes nil, like worn.
func (t *ticket) valid() bool { return t != nil && time.Now().Before(t.end) }

// worn reports whether four fifths of the ticket's life have passed, which is when Storm renews.
func (t *ticket) worn() bool { return t == nil || time.Until(t.end) < t.end.Sub(t.start)/5 }

// newClient returns one for a single exchange, which the caller destroys. A client that lived longer would renew tickets
// on goroutines of its own, where nothing guards it.
func (c *Config) newClient(p principal, keys *keytab.Keytab) *client.Client {
	return client.NewWithKeytab(p.name.PrincipalNameString(), p.realm, keys, c.library, client.DisablePAFXFAST(true))
}

// logIn gets a ticket-granting ticket with a keytab.
func (c *Config) logIn(p principal, keys *keytab.Keytab) (_ *ticket, err error) {
	defer guard("the KDC's reply", &err)
	cl := c.newClient(p, keys)
	defer cl.Destroy()
	request, err := messages.NewASReqForTGT(p.realm, c.library, p.name)
	if err != nil {
		return nil, err
	}
	// The KDC encrypts its reply with the first of these that it can, and may choose a later one for the session.
	var held, lacked []int32
	for _, cipher := range ciphers {
		if _, _, err := keys.GetEncryptionKey(p.name, p.realm, 0, cipher); err == nil {
			held = append(held, cipher)
		} else {
			lacked = append(lacked, cipher)
		}
	}
	request.ReqBody.EType = slices.Concat(held, lacked)
	reply, err := cl.ASExchange(p.realm, request, 0)
	if err != nil {
		return nil, fmt.Errorf("log in as %s: %w", p, err)
	}
	return ticketOf(&reply.KDCRepFields), nil
}

// exchange shows a ticket-granting ticket to the KDC of a realm, for a service's ticket or for its own renewal.
func (c *Config) exchange(granting *ticket, service types.PrincipalName, realm string, renewal bool) (_ *messages.KDCRepFields, err error) {
	defer guard("the KDC's reply", &err)
	cl := c.newClient(granting.client, keytab.New())
	defer cl.Destroy()
	_, reply, err := cl.TGSREQGenerateAndExchange(service, realm, granting.sealed, granting.key, renewal)
	if err != nil {
		return nil, fmt.Errorf("get a ticket for %s: %w", principal{name: service, realm: realm}, err)
	}
	return &reply.KDCRepFields, nil
}
