package faults

import (
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// A role is the kind of Nimbo that a fault is meant for.
type role int

const (
	anyRole role = iota
	leads
	follows
)

// leader returns the index of the Nimbo that is first in the election, or -1.
func (c *cluster) leader() int {
	queue := c.election()
	if len(queue) == 0 {
		return -1
	}
	return slices.Index(c.nodes, queue[0].node)
}

// aim reorders the targets so that each fault's has its role. The last target is spare.
func (c *cluster) aim(faults []fault, targets []int) {
	leader := c.leader()
	for i, f := range faults {
		at := slices.Index(targets, leader)
		if f.role == leads && at >= 0 {
			targets[i], targets[at] = targets[at], targets[i]
		} else if f.role == follows && at == i {
			targets[i], targets[nimbos-1] = targets[nimbos-1], targets[i]
		}
	}
}

func killLeader(m *nemesis, n *node) (heal func()) {
	m.promote(n) // if the leader was spared
	n.Kill()
	return n.Start
}

// proxyPeers makes the last Nimbo reach the others through proxies, by changing the addresses that it reads in ZooKeeper.
// The others connect directly, because a proxy accepts for a dead process and so hides its end.
func (c *cluster) proxyPeers() {
	var toProxy, back []string
	for _, n := range c.nodes[:nimbos-1] {
		_, port, _ := net.SplitHostPort(n.Addr)
		proxy := testbed.NewProxyAt(c.t, net.JoinHostPort("127.0.0.2", port), n.Addr)
		c.peerProxies = append(c.peerProxies, proxy)
		direct, proxied := fmt.Sprintf(`"listens":%q`, n.Addr), fmt.Sprintf(`"listens":%q`, proxy.Addr())
		toProxy = append(toProxy, direct, proxied)
		back = append(back, proxied, direct)
	}
	c.nodes[nimbos-1].tap.edits.Store(&edits{requests: strings.NewReplacer(back...), replies: strings.NewReplacer(toProxy...)})
}

// cutFromPeers resets and refuses the last Nimbo's connections to the others, which is how their deaths would look to it.
func cutFromPeers(m *nemesis, _ *node) (heal func()) {
	if queue := m.election(); len(queue) > 1 && queue[0].node == m.nodes[nimbos-1] {
		m.evict(queue[:1])
	}
	for _, proxy := range m.peerProxies {
		proxy.Cut()
	}
	return func() {
		for _, proxy := range m.peerProxies {
			proxy.Heal()
		}
	}
}

// checkRemovals fails if no dead Nimbo was removed from the election before its session ended.
func (c *cluster) checkRemovals() {
	removals, mistakes := 0, 0
	for _, n := range c.nodes {
		removals += strings.Count(n.Log(), "removed a dead Nimbus from the election")
		mistakes += strings.Count(n.Log(), "was taken for dead")
	}
	c.t.Logf("the proxied Nimbo made %d challenges; %d Nimbos were removed from the election, %d of them alive",
		c.nodes[nimbos-1].tap.challenges.Load(), removals, mistakes)
	if removals == mistakes {
		c.t.Error("every dead Nimbo was left to its session")
	}
}
