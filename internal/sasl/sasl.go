// Package sasl has the SASL mechanisms that Storm uses without Kerberos, and reads the JAAS files that hold their
// passwords. No error of this package holds a password.
package sasl

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// The mechanisms.
const (
	Plain  = "PLAIN"
	Digest = "DIGEST-MD5"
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
	// Lookup finds the account for a user name. Plain does not need it.
	Lookup func(ctx context.Context, user string) (Account, bool)
}

// A ServerStep takes the client's next response. It returns an identity when the login has succeeded, and the
// challenge is then the last. It must not be called after that, or after an error.
type ServerStep func(ctx context.Context, response []byte) (challenge []byte, who *Identity, err error)

// Begin starts one login.
func (s *Server) Begin() ServerStep {
	if s.Mechanism == Plain {
		return acceptPlain
	}
	return (&digestServer{lookup: s.Lookup}).step
}

// A Client holds what one logs in with.
type Client struct {
	Mechanism, User, Password string
	// ActAs is the authorization id: another user to impersonate.
	ActAs string
}

// A ClientStep answers a challenge, of which the first is empty. It reports done when it expects no more.
type ClientStep func(challenge []byte) (response []byte, done bool, err error)

// Begin starts one login to a host.
func (c *Client) Begin(host string) ClientStep {
	if c.Mechanism == Digest {
		return (&digestClient{Client: c, uri: service + "/" + host}).step
	}
	return func([]byte) ([]byte, bool, error) {
		if c.Mechanism != Plain {
			return nil, false, fmt.Errorf("there is no mechanism %q", c.Mechanism)
		}
		return []byte(c.ActAs + "\x00" + c.User + "\x00" + c.Password), true, nil
	}
}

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
