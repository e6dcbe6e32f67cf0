package faults

import (
	"math/rand/v2"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nimbo-project/nimbo/internal/test/testbed"
)

// pastSession also covers the 2 s tick at which ZooKeeper looks for expired sessions.
const pastSession = session + 2500*time.Millisecond

type fault struct {
	name string
	role role
	// hold is the least time until the fault is healed. Up to two seconds are added.
	hold time.Duration
	// fatal faults end the process.
	fatal bool
	// slow faults have no hold. They are healed last, because healing waits for the clients.
	slow   bool
	inject func(*nemesis, *node) (heal func())
}

var faultKinds = []fault{
	{name: "kill -9 the leader", role: leads, fatal: true, inject: killLeader},
	{name: "terminate", fatal: true, inject: func(_ *nemesis, n *node) func() {
		n.Terminate()
		return n.Start
	}},
	{name: "kill -9 and wipe the disk", fatal: true, inject: func(_ *nemesis, n *node) func() {
		n.Kill()
		n.Wipe()
		return n.Start
	}},
	{name: "freeze", inject: freeze},
	{name: "freeze past the session", hold: pastSession, inject: freeze},
	{name: "ZooKeeper: expire the session", hold: pastSession, inject: onZooKeeper((*testbed.Proxy).Blackhole)},
	{name: "cut the last Nimbo off from the others, as a follower", hold: time.Second, inject: cutFromPeers},
	{name: "ZooKeeper: cut a follower off", role: follows, inject: onZooKeeper((*testbed.Proxy).Cut)},
	{name: "ZooKeeper: drop all replies", inject: onZooKeeper((*testbed.Proxy).DropReplies)},
	{name: "ZooKeeper: delay", hold: time.Second, inject: onZooKeeper(func(p *testbed.Proxy) { p.Delay(50 * time.Millisecond) })},
	{name: "ZooKeeper: drop replies to commits", hold: 2 * time.Second, inject: func(_ *nemesis, n *node) func() {
		n.tap.armed.Store(true)
		return func() { n.tap.armed.Store(false) }
	}},
	{name: "ZooKeeper: restart a server", inject: func(m *nemesis, _ *node) func() {
		i := m.rand.IntN(zooKeepers)
		m.ZooKeeper.Stop(i)
		return func() { m.ZooKeeper.Start(i) }
	}},
	{name: "S3: fail", hold: time.Second, inject: onS3(1, func(*nemesis, *http.Request) testbed.Fault { return testbed.Fail })},
	{name: "S3: drop replies to writes", hold: time.Second, inject: onS3(2, func(m *nemesis, r *http.Request) testbed.Fault {
		if r.Method == http.MethodGet || r.Method == http.MethodHead {
			return testbed.Pass
		}
		m.lostReplies.add("S3")
		return testbed.DropReply
	})},
	{name: "S3: cut replies short", hold: time.Second, inject: onS3(2, func(*nemesis, *http.Request) testbed.Fault { return testbed.CutBody })},
	{name: "S3: delay", hold: time.Second, inject: func(m *nemesis, n *node) func() {
		n.s3.Delay(m.between(50*time.Millisecond, 500*time.Millisecond))
		return func() { n.s3.Delay(0) }
	}},
	{name: "S3: hold requests past the retention", hold: time.Second, inject: onS3(8, func(*nemesis, *http.Request) testbed.Fault {
		time.Sleep(2 * retention)
		return testbed.Pass
	})},
	crashAt("manifest.uploaded"),
	crashAt("manifest.applied"),
	crashAt("manifest.copied"),
	crashAt("manifest.behind"),
	crashAt("cleanup.applied"),
}

// deployCrashes are left out of a short run, since each can wait for most of a deploy.
var deployCrashes = []fault{
	crashAt("deploy.starting"),
	crashAt("deploy.draining"),
	crashAt("deploy.probation"),
	crashAt("deploy.finishing"),
	crashAt("deploy.rolling-back"),
}

func freeze(_ *nemesis, n *node) func() {
	n.Freeze()
	return n.Thaw
}

func onZooKeeper(spoil func(*testbed.Proxy)) func(*nemesis, *node) func() {
	return func(_ *nemesis, n *node) func() {
		for _, proxy := range n.zk {
			spoil(proxy)
		}
		return func() {
			for _, proxy := range n.zk {
				proxy.Heal()
			}
		}
	}
}

// onS3 lets decide choose the fate of one request in every so many.
func onS3(every int64, decide func(*nemesis, *http.Request) testbed.Fault) func(*nemesis, *node) func() {
	return func(m *nemesis, n *node) func() {
		var requests atomic.Int64
		n.s3.Intercept(func(r *http.Request) testbed.Fault {
			if requests.Add(1)%every != 0 {
				return testbed.Pass
			}
			return decide(m, r)
		})
		return func() { n.s3.Intercept(nil) }
	}
}

type nemesis struct {
	*cluster
	rand *rand.Rand
}

// run injects every kind of fault, two at a time, again and again until the time is up. It leaves all healed.
func (m *nemesis) run(d time.Duration) (lasted time.Duration) {
	began := time.Now()
	for pass := 0; ; pass++ {
		deck := slices.Clone(faultKinds)
		if soaking() {
			deck = append(deck, deployCrashes...)
		}
		m.rand.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		for faults := range slices.Chunk(deck, 2) {
			if lasted = time.Since(began); pass > 0 && lasted >= d || m.t.Failed() {
				return lasted
			}
			m.round(faults, lasted > d/4)
		}
	}
}

// round injects each fault on a Nimbo of its own. Sparing the first Nimbo's life lets its leaks add up.
func (m *nemesis) round(faults []fault, spareFirst bool) {
	type cure struct {
		at   time.Time
		heal func()
	}
	var cures []cure
	var slowCures []func()
	targets := m.rand.Perm(nimbos)
	m.aim(faults, targets)
	for i, f := range faults {
		target := targets[i]
		if f.fatal && spareFirst && target == 0 {
			target = targets[nimbos-1]
		}
		m.t.Logf("%s %s, Nimbo %d", time.Now().Format("15:04:05.000"), f.name, target)
		heal := f.inject(m, m.nodes[target])
		if f.slow {
			slowCures = append(slowCures, heal)
		} else {
			hold := m.between(f.hold, f.hold+2*time.Second)
			cures = append(cures, cure{time.Now().Add(hold), heal})
		}
		m.injected.add(f.name)
	}
	slices.SortFunc(cures, func(a, b cure) int { return a.at.Compare(b.at) })
	for _, c := range cures {
		time.Sleep(time.Until(c.at))
		c.heal()
	}
	for _, heal := range slowCures {
		heal()
	}
	time.Sleep(m.between(0, 1500*time.Millisecond))
	for i, n := range m.nodes {
		if !n.Running() {
			m.t.Fatalf("Nimbo %d exited by itself", i)
		}
	}
}

func (m *nemesis) between(least, most time.Duration) time.Duration {
	return least + time.Duration(m.rand.Int64N(int64(most-least)))
}
