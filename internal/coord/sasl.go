package coord

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/internal/kerberos"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/options"
	"github.com/nimbo-project/nimbo/internal/sasl"
)

const (
	// digestHost is what ZooKeeper takes for its host's name in a DIGEST-MD5 login.
	digestHost = "zk-sasl-md5"
	// ticketInterval is how often the tickets for all servers are looked at.
	ticketInterval = time.Minute
)

var errSASLRefused = errors.New("the server refused it; its log has the cause")

// saslOf returns the login that ZooKeeper's Java client would make in a JVM with these options, or nil.
func saslOf(jvm options.JVM, hasDigest bool) (*sasl.Client, error) {
	if jvm.JAAS() == "" {
		return nil, nil
	}
	file, err := sasl.ReadJAAS(jvm.JAAS())
	if err != nil {
		return nil, err
	}
	section := cmp.Or(jvm.Property("zookeeper.sasl.clientconfig"), "Client")
	if file.Locate(section) == "" || strings.EqualFold(jvm.Property("zookeeper.sasl.client"), "false") {
		if hasDigest {
			return nil, nil
		}
		return nil, fmt.Errorf("with that property Storm closes its ZooKeeper nodes to all but their creator, so Nimbus has to log in; "+
			"give %s a section %s and leave zookeeper.sasl.client on, or set storm.zookeeper.auth.scheme", jvm.JAAS(), section)
	}
	client, err := file.Client(section, jvm.Krb5Conf())
	if err != nil {
		return nil, err
	}
	client.Service = "zookeeper"
	if client.Mechanism == sasl.GSSAPI {
		client.Service = cmp.Or(jvm.Property("zookeeper.sasl.client.username"), client.Service)
	}
	return client, nil
}

// A saslLogin is the login on one connection.
type saslLogin struct {
	client *sasl.Client
	host   string // in the server's principal
	step   sasl.ClientStep
}

// beginSASL does the slow part of a login, which is asking the KDC, before there is a session to time out. It returns nil
// without SASL.
func (c *Config) beginSASL(host, address string) (*saslLogin, error) {
	if c.SASL == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), handshakeTimeout)
	defer cancel()
	l := &saslLogin{client: c.SASL, host: c.principalHost(ctx, host, address)}
	var err error
	if l.step, err = c.SASL.Begin(ctx, l.host); err != nil {
		return nil, fmt.Errorf("SASL login: %w", err)
	}
	return l, nil
}

// principalHost returns the second part of the principal of the server at one of a host's addresses.
func (c *Config) principalHost(ctx context.Context, host, address string) string {
	if c.SASL.Mechanism == sasl.Digest {
		return digestHost
	}
	if c.literalHosts {
		return host
	}
	if canonical := kerberos.CanonicalName(ctx, address); canonical != address {
		return canonical
	}
	return host
}

// keepTickets has a ticket at hand for every server, so that a change of server does not wait for the KDC, or need it.
// A failure shows when the ticket is needed.
func (c *Config) keepTickets(ctx context.Context) {
	for {
		for _, server := range c.Servers {
			host, _, _ := net.SplitHostPort(server)
			addresses, _ := c.resolver.LookupHost(ctx, host)
			for _, address := range addresses {
				_ = c.SASL.Kerberos.Prepare(ctx, c.SASL.Service, c.principalHost(ctx, host, address))
			}
		}
		if !loop.Sleep(ctx, ticketInterval) {
			return
		}
	}
}

// run does the exchange on a connection that has a session and nothing in flight.
func (l *saslLogin) run(conn io.ReadWriter) error {
	response, done, err := l.step(nil)
	for err == nil && (!done || response != nil) {
		var challenge []byte
		if challenge, err = exchangeToken(conn, response); err != nil || done {
			break
		}
		if challenge == nil {
			err = errors.New("the server sent no challenge; it refused the login, or its JAAS file has no section Server")
			break
		}
		response, done, err = l.step(challenge)
	}
	if err != nil {
		l.client.Refused(l.host)
		return fmt.Errorf("SASL login by %s: %w", l.client.Mechanism, err)
	}
	return nil
}

// exchangeToken returns the server's answer to a token, which is nil if it has none.
func exchangeToken(conn io.ReadWriter, token []byte) ([]byte, error) {
	const opSASL = 102
	reply, err := roundTrip(conn, 1, opSASL, appendField(nil, string(token)))
	if errors.Is(err, io.EOF) || errors.Is(err, errRefused) {
		return nil, errSASLRefused
	}
	if err != nil || len(reply) < 4 || int32(binary.BigEndian.Uint32(reply)) < 0 {
		return nil, err
	}
	return reply[4:], nil
}
