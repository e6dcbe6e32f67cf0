package coord

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha1" //nolint:gosec // ZooKeeper's digest scheme is defined on it.
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"
)

// Rights say what an identity may do to a node.
type Rights int32

// The rights that Storm gives.
const (
	ReadOnly Rights = zk.PermRead
	Full     Rights = zk.PermAll
)

// An ACL holds the rights of each identity, written "scheme:id".
type ACL map[string]Rights

// Anyone is the identity of every client.
const Anyone = "world:anyone"

var (
	errBadACL = errors.New("ZooKeeper does not accept an identity in the ACL; " +
		"check storm.zookeeper.superACL and storm.zookeeper.drpcACL")
	errNoACLs = errors.New("embedded state has no ACLs")
)

type grant struct {
	identity string
	rights   Rights
}

// Grant makes a created node admit one more identity. It has no effect without authentication, or for "".
func (o Op) Grant(identity string, rights Rights) Op {
	if identity != "" {
		o.grants = append(slices.Clip(o.grants), grant{identity, rights})
	}
	return o
}

// DigestIdentity returns the identity of a client that authenticates with "user:password", or "" for an empty payload.
func DigestIdentity(payload string) string {
	if payload == "" {
		return ""
	}
	user, _, _ := strings.Cut(payload, ":")
	sum := sha1.Sum([]byte(payload)) //nolint:gosec // As above.
	return "digest:" + user + ":" + base64.StdEncoding.EncodeToString(sum[:])
}

// OwnACL names each identity. ZooKeeper's "auth" scheme would add the TLS certificate, which workers commonly share with
// the daemons.
func (z *zooKeeper) OwnACL(ctx context.Context) (ACL, error) {
	if z.Digest == "" && z.SASL == nil {
		return ACL{Anyone: Full}, nil
	}
	acl := ACL{}
	if z.Digest != "" {
		acl[DigestIdentity(z.Digest)] = Full
	}
	if z.SASL != nil {
		identity, err := z.saslIdentity(ctx)
		if err != nil {
			return nil, err
		}
		acl[identity] = Full
	}
	return acl, nil
}

// saslIdentity returns what the server makes of the login. It may drop a principal's host and realm, and tells only in
// the ACL of a node that is created for "auth".
func (z *zooKeeper) saslIdentity(ctx context.Context) (string, error) {
	if known := z.identity.Load(); known != nil {
		return *known, nil
	}
	entries, err := read(ctx, z, "/", func(s *session, _ string) ([]zk.ACL, error) {
		for dir := cmp.Or(z.home, z.Root, "/"); ; dir = path.Dir(dir) {
			node, err := s.conn.Create(child(dir, "nimbo-login-"+rand.Text()), nil, zk.FlagEphemeral, zk.AuthACL(zk.PermAll))
			if errors.Is(err, zk.ErrNoNode) && dir != "/" {
				continue
			} else if err != nil {
				return nil, err
			}
			entries, _, err := s.conn.GetACL(node)
			_ = s.conn.Delete(node, AnyVersion) // else it goes with the session
			return entries, err
		}
	})
	if err != nil && !errors.Is(err, errBadACL) {
		return "", err
	}
	i := slices.IndexFunc(entries, func(e zk.ACL) bool { return e.Scheme == "sasl" })
	if i < 0 {
		return "", fmt.Errorf("%w: it has given the SASL login no identity; see authProvider in its settings", ErrDenied)
	}
	identity := "sasl:" + entries[i].ID
	z.identity.Store(&identity)
	return identity, nil
}

// granting returns the ACL with a created node's grants.
func (a ACL) granting(grants []grant) []zk.ACL {
	if a[Anyone] != Full && len(grants) > 0 {
		a = maps.Clone(a)
		for _, g := range grants {
			a[g.identity] |= g.rights
		}
	}
	return a.entries()
}

func (a ACL) entries() []zk.ACL {
	entries := make([]zk.ACL, 0, len(a))
	for _, identity := range slices.Sorted(maps.Keys(a)) {
		scheme, id, _ := strings.Cut(identity, ":")
		entries = append(entries, zk.ACL{Perms: int32(a[identity]), Scheme: scheme, ID: id})
	}
	return entries
}

func (z *zooKeeper) ACL(ctx context.Context, path string) (ACL, error) {
	return read(ctx, z, path, func(s *session, full string) (ACL, error) {
		entries, _, err := s.conn.GetACL(full)
		acl := make(ACL, len(entries))
		for _, e := range entries {
			acl[e.Scheme+":"+e.ID] |= Rights(e.Perms)
		}
		return acl, err
	})
}

// SetACL can be repeated, so it is retried as a read is.
func (z *zooKeeper) SetACL(ctx context.Context, path string, acl ACL) error {
	_, err := read(ctx, z, path, func(s *session, full string) (*zk.Stat, error) {
		return s.conn.SetACL(full, acl.entries(), AnyVersion)
	})
	return err
}

func (e *embedded) ACL(ctx context.Context, path string) (ACL, error) {
	if _, err := e.Get(ctx, path); err != nil {
		return nil, err
	}
	return ACL{Anyone: Full}, nil
}

func (e *embedded) OwnACL(context.Context) (ACL, error) { return ACL{Anyone: Full}, nil }

func (e *embedded) SetACL(context.Context, string, ACL) error { return errNoACLs }
