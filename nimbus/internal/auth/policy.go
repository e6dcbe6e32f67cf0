// Package auth decides who a caller is and what it may do, by Storm's settings. It also makes and checks worker tokens.
package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/rpc"
	"github.com/nimbo-project/nimbo/nimbus/internal/topology"
)

// ErrDenied refuses a call. It is the error that a blob's ACL gives, too.
var ErrDenied = blobstore.ErrDenied

// Caller is whom a call is made as. Both names are empty for an anonymous one.
type Caller struct {
	Principal string
	User      string // the principal's local name
	// BlobRights is what it may do to every blob, whatever the blob's ACL.
	BlobRights blobstore.Rights
}

// Nimbus is the caller for what Nimbus does of its own accord.
var Nimbus = Caller{Principal: "Nimbus", BlobRights: blobstore.All}

// OnBlobs returns the caller as blobs' ACLs see it.
func (c Caller) OnBlobs() blobstore.Caller {
	return blobstore.Caller{Name: c.User, Always: c.BlobRights}
}

func (c Caller) String() string { return cmp.Or(c.Principal, "an anonymous caller") }

// Policy is a cluster's rules.
type Policy struct {
	storm     conf.Map
	localName func(principal string) (string, error)
	groups    func(ctx context.Context, user string) []string
	permits   func(ctx context.Context, c Caller, k Class, t *topology.Topology) bool
}

// New returns the Policy that Storm's settings describe.
func New(storm conf.Map) (p *Policy, err error) {
	p = &Policy{storm: storm}
	if p.localName, err = newLocalNames(storm); err != nil {
		return nil, err
	}
	if p.groups, err = newGroups(storm); err != nil {
		return nil, err
	}
	switch plugin(storm, "nimbus.authorizer") {
	case "", "NoopAuthorizer":
		p.permits = func(context.Context, Caller, Class, *topology.Topology) bool { return true }
	case "DenyAuthorizer":
		p.permits = func(context.Context, Caller, Class, *topology.Topology) bool { return false }
	case "SimpleWhitelistAuthorizer":
		p.permits = func(_ context.Context, c Caller, _ Class, _ *topology.Topology) bool {
			return c.Principal != "" && slices.Contains(storm.Strings("storm.auth.simple-white-list.users"), c.Principal)
		}
	case "SimpleACLAuthorizer":
		p.permits = p.simpleACL
	default:
		return nil, unknownPlugin(storm, "nimbus.authorizer")
	}
	return p, nil
}

// plugin returns a class's name without its package, which the configuration has checked.
func plugin(storm conf.Map, key string) string {
	name := storm.String(key)
	return name[strings.LastIndex(name, ".")+1:]
}

func unknownPlugin(storm conf.Map, key string) error {
	return fmt.Errorf("%s: Nimbo has no %s", key, storm.String(key))
}

// Identify returns whom a connection's calls are made as, unless it impersonates somebody that it may not.
func (p *Policy) Identify(ctx context.Context, id rpc.Identity, peer net.Addr) (Caller, error) {
	c, err := p.caller(id.Principal)
	c.BlobRights = p.blobRights(ctx, c)
	if err != nil || id.Real == "" {
		return c, err
	}
	actor, err := p.caller(id.Real)
	if err == nil && !p.mayImpersonate(ctx, actor, c, peer) {
		err = fmt.Errorf("%w: %s may not act as %s from %s (nimbus.impersonation.authorizer)", ErrDenied, actor, c, peer)
	}
	return c, err
}

func (p *Policy) caller(principal string) (Caller, error) {
	if principal == "" {
		return Caller{}, nil
	}
	user, err := p.localName(principal)
	if err == nil && user == "" { // it would pass for an anonymous caller
		err = errors.New("it is empty")
	}
	if err != nil {
		return Caller{}, fmt.Errorf("%w: no local name for %s (storm.principal.tolocal): %w", ErrDenied, principal, err)
	}
	return Caller{Principal: principal, User: user}, nil
}

// Authorize checks a call. The topology is nil if the call is about none, or about one that does not exist.
func (p *Policy) Authorize(ctx context.Context, c Caller, method string, k Class, t *topology.Topology) error {
	if k == Open || k != 0 && p.permits(ctx, c, k, t) {
		return nil
	}
	if t != nil {
		return fmt.Errorf("%w: %s may not call %s on topology %s", ErrDenied, c, method, t.Base.Name)
	}
	return fmt.Errorf("%w: %s may not call %s", ErrDenied, c, method)
}

// MayRead reports whether the caller may see more of a topology than its summary.
func (p *Policy) MayRead(ctx context.Context, c Caller, t *topology.Topology) bool {
	return p.permits(ctx, c, TopologyReaders, t)
}

// Confined reports whether an authorizer keeps the caller to what is its own. That is so for all but admins.
func (p *Policy) Confined(ctx context.Context, c Caller) bool {
	name := plugin(p.storm, "nimbus.authorizer")
	return name != "" && name != "NoopAuthorizer" && !p.IsAdmin(ctx, c)
}

func (p *Policy) simpleACL(ctx context.Context, c Caller, k Class, t *topology.Topology) bool {
	switch {
	case c.Principal == "":
		return false
	case p.IsAdmin(ctx, c):
		return true
	case k == Admins:
		return false
	case p.isSupervisor(c) || k == Supervisors:
		return p.isSupervisor(c) && (k == Supervisors || k == Discovery)
	case k == Discovery || k == ClusterUsers || t == nil: // who may list topologies may learn that one does not exist
		users, groups := p.storm.Strings("nimbus.users"), p.storm.Strings("nimbus.groups")
		return len(users)+len(groups) == 0 || slices.Contains(users, c.User) || p.inGroup(ctx, c, groups)
	case t.Definition == nil: // its lists cannot be read, and its owner has to be able to kill it
		return c.User == t.Base.GetOwner()
	case c.User == t.Base.GetPrincipal(): // whatever an update of its conf has made of the lists
		return true
	}
	return p.listed(ctx, c, t.Conf(), "topology.users", "topology.groups") ||
		k == TopologyReaders && p.listed(ctx, c, t.Conf(), "topology.readonly.users", "topology.readonly.groups")
}

// IsAdmin reports whether the caller is among nimbus.admins or nimbus.admins.groups.
func (p *Policy) IsAdmin(ctx context.Context, c Caller) bool {
	return p.listed(ctx, c, p.storm, "nimbus.admins", "nimbus.admins.groups")
}

func (p *Policy) isSupervisor(c Caller) bool {
	return c.among(p.storm.Strings("nimbus.supervisor.users"))
}

func (p *Policy) listed(ctx context.Context, c Caller, settings conf.Map, usersKey, groupsKey string) bool {
	return p.Member(ctx, c, settings.Strings(usersKey), settings.Strings(groupsKey))
}

// Member reports whether the caller is one of the users, or in one of the groups.
func (p *Policy) Member(ctx context.Context, c Caller, users, groups []string) bool {
	return c.among(users) || p.inGroup(ctx, c, groups)
}

func (c Caller) among(users []string) bool {
	return c.Principal != "" && (slices.Contains(users, c.Principal) || slices.Contains(users, c.User))
}

func (p *Policy) inGroup(ctx context.Context, c Caller, groups []string) bool {
	return c.User != "" && len(groups) > 0 &&
		slices.ContainsFunc(p.groups(ctx, c.User), func(group string) bool { return slices.Contains(groups, group) })
}

// Submitter returns the caller that submitted a topology.
func (p *Policy) Submitter(ctx context.Context, t *topology.Topology) Caller {
	c := Caller{Principal: t.Base.GetPrincipal(), User: t.Base.GetPrincipal()}
	c.BlobRights = p.blobRights(ctx, c)
	return c
}

func (p *Policy) blobRights(ctx context.Context, c Caller) blobstore.Rights {
	switch {
	case !p.storm.Bool("storm.blobstore.acl.validation.enabled"), p.IsAdmin(ctx, c):
		return blobstore.All
	case p.isSupervisor(c):
		return blobstore.Read
	}
	return 0
}
