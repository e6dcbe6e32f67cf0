package sasl

import (
	"context"
	"errors"
	"fmt"
	"net"
	"unicode/utf8"

	"github.com/nimbo-project/nimbo/internal/kerberos"
)

// This is GSSAPI of RFC 4752. After the ticket, each side signs four bytes: the security layers that it offers or chooses,
// and a size for them. Storm and ZooKeeper use none, so later messages are neither signed nor encrypted.

const noLayer = "\x01\x00\x00\x00"

type gssServer struct {
	acceptor *kerberos.Acceptor
	from     net.IP
	session  *kerberos.Context
}

func (s *gssServer) step(_ context.Context, response []byte) (challenge []byte, _ *Identity, err error) {
	if s.session == nil {
		if s.session, err = s.acceptor.Accept(response, s.from); err != nil {
			return nil, nil, fmt.Errorf("refused a Kerberos login: %w", err)
		}
		challenge, err = s.session.Wrap([]byte(noLayer))
		return challenge, nil, err
	}
	client := s.session.Client
	choice, err := s.session.Unwrap(response)
	if err == nil && (len(choice) < len(noLayer) || choice[0] != noLayer[0] || !utf8.Valid(choice[len(noLayer):])) {
		err = errors.New("it chose a security layer that was not offered, or its authorization id is not UTF-8")
	}
	if err != nil {
		return nil, nil, fmt.Errorf("refused the Kerberos login of %q: %w", client, err)
	}
	if actAs := string(choice[len(noLayer):]); actAs != "" && actAs != client {
		return nil, &Identity{Principal: actAs, Real: client}, nil
	}
	return nil, &Identity{Principal: client}, nil
}

type gssClient struct {
	first   []byte // nil once it has been sent
	session *kerberos.Context
	actAs   string
}

func (c *gssClient) step(challenge []byte) (response []byte, done bool, err error) {
	if response = c.first; response != nil {
		c.first = nil
		return response, false, nil
	}
	offer, err := c.session.Unwrap(challenge)
	if err != nil {
		return nil, false, fmt.Errorf("the server did not prove that it is the service: %w", err)
	}
	if len(offer) != len(noLayer) || offer[0]&noLayer[0] == 0 {
		return nil, false, errors.New("the server insists on a security layer, which is not supported")
	}
	response, err = c.session.Wrap([]byte(noLayer + c.actAs))
	return response, true, err
}
