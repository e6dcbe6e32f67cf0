package faults

import (
	"slices"
	"strings"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

const crashStatus = 86

// crashAt makes a Nimbo the leader, as a binary that ends at a crash point. It lasts until the clients have led it there.
func crashAt(point string) fault {
	return fault{name: "crash at " + point, fatal: true, slow: true, inject: func(m *nemesis, n *node) func() {
		n.Terminate()
		n.LaunchToCrash(point)
		testbed.Eventually(m.t, patience, "a place in the election", func() bool { return !n.Running() || m.promote(n) })
		return func() {
			testbed.Eventually(m.t, patience, "a crash at "+point, func() bool {
				m.promote(n) // another fault may have cost it the lead
				return !n.Running()
			})
			drive.Equal(m.t, "exit status at "+point, n.Wait(), crashStatus)
			// Other faults wait for a session to expire. Here that would only leave the topologies' clients idle.
			m.evict(slices.DeleteFunc(m.election(), func(p place) bool { return p.node != n }))
			n.Start()
		}
	}}
}

// A place is a znode in the election.
type place struct {
	path string
	node *node
}

// election returns the places from the leader's on, or none if ZooKeeper does not answer.
func (c *cluster) election() (queue []place) {
	names, _ := coord.Queue(c.t.Context(), c.ZK, wire.LatchDir)
	for _, name := range names {
		path := wire.LatchDir + "/" + name
		znode, _ := c.ZK.Get(c.t.Context(), path) // it may have just gone
		for _, n := range c.nodes {
			if strings.HasPrefix(string(znode.Data), n.Addr+":") {
				queue = append(queue, place{path, n})
			}
		}
	}
	return queue
}

// promote evicts those who are ahead of a Nimbo's latest place. It reports whether the Nimbo has one.
func (c *cluster) promote(n *node) bool {
	queue := c.election()
	for i, p := range slices.Backward(queue) {
		if p.node == n {
			c.evict(queue[:i])
			return true
		}
	}
	return false
}

// evict deletes places, the leader's last. A Nimbo that is running joins again at the back.
func (c *cluster) evict(places []place) {
	for _, p := range slices.Backward(places) {
		_ = coord.DeleteTree(c.t.Context(), c.ZK, p.path) // the caller tries again, or the session expires
	}
}
