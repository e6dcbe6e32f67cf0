// Package client stores blobs and manages topologies through Nimbo, or through the Nimbus of Apache Storm 1.0 or later.
//
// A Client finds the leading Nimbus and follows it. When a connection breaks or the leader changes, it looks for the
// leader again and repeats what is safe to repeat. After 30 seconds without progress it fails with [ErrUnavailable].
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/internal/kerberos"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/internal/sasl"
)

const (
	defaultPort    = 6627
	defaultTimeout = 10 * time.Minute
	// defaultPatience outlasts an election, which after a Java Nimbus's crash takes the session timeout of 20 s.
	defaultPatience = 30 * time.Second
	maxIdleConns    = 8
)

// Config says where a cluster is and how to log in. The zero value means a Nimbus on localhost that needs no login.
type Config struct {
	// Seeds are the Nimbuses to ask for the leader, each "host" or "host:port". The default is localhost.
	Seeds []string
	// Port is for seeds that name none. The default is 6627.
	Port int
	// Timeout bounds each exchange with a Nimbus, not a whole transfer. The default is 10 minutes, as in Storm.
	Timeout time.Duration

	// TLS selects Storm's TLS transport, so Port and the seeds' ports must be TLS ports. It excludes User.
	TLS *tls.Config
	// User and Password select a SASL login, which identifies the caller but encrypts nothing.
	User, Password string
	// Mechanism is "DIGEST-MD5", the default, or "PLAIN", which sends the password as it is.
	Mechanism string
	// Kerberos selects a Kerberos login, which also encrypts nothing. It excludes TLS and User.
	Kerberos *Kerberos
	// ActAs is a user to impersonate after a login by DIGEST-MD5 or Kerberos, if the Nimbus allows that.
	ActAs string
}

// Kerberos says how to get tickets. They are renewed as needed, and a keytab is read again when it changes.
type Kerberos struct {
	// Service is the first part of the Nimbuses' principals, such as "storm". The second is the host that is dialled.
	Service string
	// Principal and Keytab log in without a kinit.
	Principal, Keytab string
	// Cache is the ticket cache for when there is no Keytab. The default is the file that kinit writes.
	Cache string
	// Config is the path of krb5.conf. The default is KRB5_CONFIG, or else /etc/krb5.conf.
	Config string
}

// options never leaves out security that the Config asks for.
func (config Config) options() (rpc.Options, error) {
	opts := rpc.Options{MaxFrame: maxReply, Timeout: cmp.Or(config.Timeout, defaultTimeout), AliasChunks: true}
	opts.TLS = config.TLS.Clone()
	switch mechanism := cmp.Or(config.Mechanism, sasl.Digest); {
	case config.Timeout < 0:
		return opts, fmt.Errorf("the timeout %v is negative", config.Timeout)
	case config.Kerberos != nil && (config.TLS != nil || config.User+config.Password+config.Mechanism != ""):
		return opts, errors.New("a Kerberos login cannot go with TLS, a user or a mechanism")
	case config.Kerberos != nil:
		k := config.Kerberos
		login, err := kerberos.NewLogin(k.Config, kerberos.Credentials{Principal: k.Principal, Keytab: k.Keytab, UseCache: k.Keytab == "", Cache: k.Cache})
		opts.SASL = &sasl.Client{Mechanism: sasl.GSSAPI, Kerberos: login, Service: k.Service, ActAs: config.ActAs}
		return opts, err
	case config.User+config.Password+config.Mechanism+config.ActAs == "":
	case mechanism != sasl.Digest && mechanism != sasl.Plain:
		return opts, fmt.Errorf("the mechanism %q is neither %s nor %s", mechanism, sasl.Digest, sasl.Plain)
	case config.User == "":
		return opts, errors.New("a SASL login needs a user")
	case config.TLS != nil:
		return opts, errors.New("a SASL login cannot go with TLS, where a certificate identifies the caller")
	default:
		opts.SASL = &sasl.Client{Mechanism: mechanism, User: config.User, Password: config.Password, ActAs: config.ActAs}
	}
	return opts, nil
}

// A Client talks to one cluster, and comes from [Dial]. It is safe for concurrent use: each call in progress has a
// connection of its own.
type Client struct {
	seeds    []string
	options  rpc.Options
	patience time.Duration

	mu     sync.Mutex
	idle   []*conn
	closed bool
}

// Dial connects to the leader. It waits for an election that is under way, but fails at once if no seed answers. The
// context bounds only the dial.
func Dial(ctx context.Context, config Config) (*Client, error) {
	seeds, err := addresses(config)
	if err != nil {
		return nil, err
	}
	options, err := config.options()
	if err != nil {
		return nil, err
	}
	c := &Client{seeds: seeds, options: options, patience: defaultPatience}
	err = c.retry(ctx, nil, func() error {
		leader, err := c.findLeader(ctx)
		if err == nil {
			c.release(leader)
		} else if e, ok := errors.AsType[*searchError](err); ok && !e.electing {
			return final{translate(err)}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Close frees the client's connections. Calls in progress may finish; later ones fail with [net.ErrClosed].
func (c *Client) Close() error {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.dropIdle()
	return nil
}

// call runs an operation that is safe to repeat.
func (c *Client) call(ctx context.Context, op func(*conn) error) error {
	return c.retry(ctx, nil, func() error { return c.withLeader(ctx, op) })
}

// callOnce runs an operation that must not take effect twice.
func (c *Client) callOnce(ctx context.Context, op func(*conn) error) error {
	return c.call(ctx, func(nimbus *conn) error {
		// An idle connection may be long dead. Find that out with a call that can be repeated.
		if err := nimbus.ping(ctx); err != nil {
			return err
		}
		return unconfirmed(op(nimbus))
	})
}

// retry repeats attempt while it fails for want of a leader. Its patience starts afresh whenever *progress has grown.
func (c *Client) retry(ctx context.Context, progress *int64, attempt func() error) error {
	var (
		deadline time.Time
		pause    time.Duration
		reached  int64
	)
	for {
		err := attempt()
		if f, ok := errors.AsType[final](err); ok {
			return f.error
		}
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		if !leaderLost(err) {
			return translate(err)
		}
		c.dropIdle()
		if progress != nil && *progress > reached {
			reached, deadline = *progress, time.Time{}
		}
		if deadline.IsZero() {
			deadline, pause = time.Now().Add(c.patience), 0
		}
		if time.Now().Add(pause).After(deadline) {
			return translate(err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return fmt.Errorf("%w after: %w", ctx.Err(), translate(err))
		}
		pause = min(max(2*pause, 50*time.Millisecond), time.Second)
	}
}

// withLeader lends op a connection to the Nimbus that was last known to lead.
func (c *Client) withLeader(ctx context.Context, op func(*conn) error) error {
	nimbus, err := c.acquire(ctx)
	if err != nil {
		return err
	}
	defer c.release(nimbus)
	return op(nimbus)
}

func (c *Client) acquire(ctx context.Context) (*conn, error) {
	var nimbus *conn
	c.mu.Lock()
	closed := c.closed
	if last := len(c.idle) - 1; last >= 0 {
		nimbus, c.idle = c.idle[last], c.idle[:last]
	}
	c.mu.Unlock()
	switch {
	case nimbus != nil:
		return nimbus, nil
	case closed:
		return nil, net.ErrClosed
	}
	return c.findLeader(ctx)
}

func (c *Client) release(nimbus *conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || nimbus.rpc.Err() != nil || len(c.idle) == maxIdleConns {
		nimbus.close()
		return
	}
	c.idle = append(c.idle, nimbus)
}

func (c *Client) dropIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, nimbus := range c.idle {
		nimbus.close()
	}
	c.idle = nil
}
