// Package sasl has the SASL mechanisms that Storm and ZooKeeper use, and reads the JAAS files that
// configure them. No error from this package contains a password.
package sasl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"unicode/utf8"

	"github.com/nimbo-project/nimbo/internal/kerberos"
)

// The mechanisms.
const (
	Plain  = "PLAIN"
	Digest = "DIGEST-MD5"
	GSSAPI = "GSSAPI"
)

// An Account is a way to log in with Digest.
type Account struct {
	Password  string
	Principal string
	// MayImpersonate lets the account ask to act as another. Whether it then may is for the application to decide.
	MayImpersonate bool
}

// An Identity is the outcome of a login.
type Identity struct {
	Principal string // whom the client acts as
	Real      string // who authenticated, if that differs
}

// A Server checks logins. It is safe for concurrent use.
type Server struct {
	Mechanism string
	// Lookup finds the account for a user name. Plain does not need it. With it, a GSSAPI server takes Digest too.
	Lookup   func(ctx context.Context, user string) (Account, bool)
	Acceptor *kerberos.Acceptor // for GSSAPI
}

// A ServerStep takes the client's next response. It returns an identity when the login has succeeded, and the
// challenge is then the last. It must not be called after that, or after an error.
type ServerStep func(ctx context.Context, response []byte) (challenge []byte, who *Identity, err error)

// Begin starts one login from an address. It returns nil if the server lacks the mechanism.
func (s *Server) Begin(mechanism string, from net.IP) ServerStep {
	switch {
	case mechanism == Digest && s.Lookup != nil:
		return (&digestServer{lookup: s.Lookup}).step
	case mechanism != s.Mechanism:
		return nil
	case mechanism == GSSAPI:
		return (&gssServer{acceptor: s.Acceptor, from: from}).step
	}
	return acceptPlain
}

// A Client holds what one logs in with.
type Client struct {
	Mechanism, User, Password string
	Kerberos                  *kerberos.Login // for GSSAPI, in place of a user and password
	// Service is the first part of the server's name. The default is Storm's.
	Service string
	// ActAs is the authorization id: another user to impersonate.
	ActAs string
}

// A ClientStep answers a challenge, of which the first is empty. It reports done when it expects no more.
type ClientStep func(challenge []byte) (response []byte, done bool, err error)

// Begin starts one login to a host. Only this asks a KDC, so the steps are quick.
func (c *Client) Begin(ctx context.Context, host string) (ClientStep, error) {
	switch c.Mechanism {
	case Digest:
		return (&digestClient{Client: c, uri: c.service() + "/" + host}).step, nil
	case GSSAPI:
		token, session, err := c.Kerberos.Initiate(ctx, c.service(), host)
		return (&gssClient{first: token, session: session, actAs: c.ActAs}).step, err
	case Plain:
		return func([]byte) ([]byte, bool, error) {
			return []byte(c.ActAs + "\x00" + c.User + "\x00" + c.Password), true, nil
		}, nil
	}
	return nil, fmt.Errorf("there is no mechanism %q", c.Mechanism)
}

// Refused has the next login to a host use a new ticket.
func (c *Client) Refused(host string) {
	if c.Kerberos != nil {
		c.Kerberos.Forget(c.service(), host)
	}
}

func (c *Client) service() string { return cmp.Or(c.Service, service) }

// acceptPlain believes the client. Like Storm's PLAIN, it does not check the password: Storm's clients send the name of
// their OS user and the word "password".
func acceptPlain(_ context.Context, response []byte) ([]byte, *Identity, error) {
	fields := strings.SplitN(string(response), "\x00", 4)
	if len(fields) != 3 || fields[1] == "" || !utf8.ValidString(fields[1]) {
		return nil, nil, errors.New("malformed PLAIN response")
	}
	actAs, user := fields[0], fields[1]
	if actAs != "" && actAs != user {
		return nil, nil, fmt.Errorf("user %.64q may not act as %.64q over PLAIN", user, actAs)
	}
	return nil, &Identity{Principal: user}, nil
}
