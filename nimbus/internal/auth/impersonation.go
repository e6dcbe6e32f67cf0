package auth

import (
	"context"
	"net"
	"slices"
	"time"
)

const lookupTimeout = 5 * time.Second

// mayImpersonate needs an authorizer to say so. Storm, with none, allows it.
func (p *Policy) mayImpersonate(ctx context.Context, actor, target Caller, peer net.Addr) bool {
	if name := plugin(p.storm, "nimbus.impersonation.authorizer"); name != "ImpersonationAuthorizer" {
		return name == "NoopAuthorizer"
	}
	var hosts, groups []string
	for _, name := range []string{actor.Principal, actor.User} {
		rule := p.storm.Map("nimbus.impersonation.acl").Map(name)
		hosts, groups = append(hosts, rule.Strings("hosts")...), append(groups, rule.Strings("groups")...)
	}
	return (slices.Contains(groups, "*") || p.inGroup(ctx, target, groups)) && comesFrom(ctx, peer, hosts)
}

// comesFrom resolves the listed names, and does not trust the name that the peer's own network gives it.
func comesFrom(ctx context.Context, peer net.Addr, hosts []string) bool {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	address, _ := peer.(*net.TCPAddr)
	return slices.Contains(hosts, "*") || address != nil && slices.ContainsFunc(hosts, func(host string) bool {
		ips, _ := net.DefaultResolver.LookupIP(ctx, "ip", host)
		return slices.ContainsFunc(ips, address.IP.Equal)
	})
}
