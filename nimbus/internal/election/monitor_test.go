package election

import (
	"context"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/test/e2e/drive"
	"github.com/nimbo-project/nimbo/internal/test/testbed"
	"github.com/nimbo-project/nimbo/internal/wire"
)

// A process is a candidate with a port. The tree's session never ends, so only a removal takes its nodes away.
type process struct {
	rival
	coord.Client
	t     *testing.T
	latch *Latch
	port  *testbed.Proxy
	// freeze stops all but its port.
	freeze func()

	stalled         sync.RWMutex // holds its writes back
	dialError       atomic.Pointer[syscall.Errno]
	dials, removals atomic.Int64
	connection      atomic.Pointer[net.Conn] // its latest
}

// newProcess returns one that listens, but has yet to join.
func newProcess(t *testing.T, zk coord.Client) *process {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	drive.Must(t, err)
	t.Cleanup(func() { _ = silent.Close() })
	p := &process{Client: zk, t: t, port: testbed.NewProxy(t, silent.Addr().String())}
	p.latch = NewLatch(p, &wire.NimbusSummary{}, quiet)
	p.latch.RemoveDead(p.port.Addr(), func() { p.removals.Add(1) })
	p.latch.monitor.timing.lastPause = 20 * time.Millisecond
	p.latch.monitor.timing.answer = time.Second // enough on a loaded machine
	p.latch.monitor.dial = p.dial
	return p
}

func (p *process) Multi(ctx context.Context, ops ...coord.Op) error {
	p.stalled.RLock()
	defer p.stalled.RUnlock()
	return p.Client.Multi(ctx, ops...)
}

func (p *process) dial(ctx context.Context, network, address string) (net.Conn, error) {
	defer p.dials.Add(1)
	if errno := p.dialError.Load(); errno != nil {
		return nil, &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", *errno)}
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err == nil {
		p.connection.Store(&conn)
	}
	return conn, err
}

// join returns once it is in the queue, and has dialled so many others.
func (p *process) join(others int64) *process {
	ctx, stop := context.WithCancel(p.t.Context())
	var running sync.WaitGroup
	running.Go(func() { p.latch.Run(ctx, p.lead) })
	p.freeze = func() {
		stop()
		running.Wait()
	}
	p.t.Cleanup(p.freeze)
	p.await("it to join", func() bool {
		return p.queued() && p.dials.Load() >= others && (p.latch.monitor == nil || p.version() >= 0)
	})
	return p
}

func (p *process) kill() {
	p.freeze()
	p.port.Cut()
}

// breakNetwork ends its latest connection, and fails its dials.
func (p *process) breakNetwork(errno syscall.Errno) {
	p.dialError.Store(&errno)
	if conn := p.connection.Swap(nil); conn != nil {
		_ = (*conn).Close()
	}
}

func (p *process) healNetwork() {
	p.dialError.Store(nil)
	p.await("a connection", func() bool { return p.connection.Load() != nil })
}

// awaitDials lets several attempts go by. No dial is made to a Nimbus while it is being challenged.
func (p *process) awaitDials() {
	dials := p.dials.Load()
	p.await("more dials", func() bool { return p.dials.Load() > dials+5 })
}

func (p *process) await(what string, cond func() bool) {
	p.t.Helper()
	testbed.Eventually(p.t, drive.Patience, what, cond)
}

func (p *process) queued() bool {
	queue, _ := coord.Queue(p.t.Context(), p, wire.LatchDir)
	return slices.ContainsFunc(queue, p.latch.owns)
}

// version counts the challenges to it and its answers. It is -1 without a node.
func (p *process) version() int32 {
	node, err := p.Get(p.t.Context(), candidatePath(p.latch.id))
	if err != nil {
		return -1
	}
	return node.Version
}

func leaderAndFollower(t *testing.T) (leader, follower *process) {
	zk := openTree(t)
	leader = newProcess(t, zk).join(0)
	return leader, newProcess(t, zk).join(1)
}

func TestDeadLeaderIsRemovedOnce(t *testing.T) {
	leader, second := leaderAndFollower(t)
	third := newProcess(t, leader.Client).join(2)
	second.await("a connection to each", func() bool { return second.dials.Load() >= 2 })
	leader.kill()
	second.await("the next to lead", second.leading.Load)
	second.await("the removal to be counted", func() bool { return second.removals.Load()+third.removals.Load() > 0 })
	second.freeze()
	third.freeze()
	drive.Equal(t, "removals", second.removals.Load()+third.removals.Load(), 1)
	drive.Equal(t, "the third's terms", third.terms.Load(), 0)
}

func TestDeadFollowerDoesNotHoldUpTheNext(t *testing.T) {
	leader, second := leaderAndFollower(t)
	third := newProcess(t, leader.Client).join(2)
	second.kill()
	leader.kill()
	third.await("the third to lead", third.leading.Load)
}

func TestRestartedProcessRemovesItsPredecessor(t *testing.T) {
	zk := openTree(t)
	old := newProcess(t, zk).join(0)
	old.freeze() // its port never refuses
	restarted := newProcess(t, zk)
	restarted.latch.monitor.address = old.port.Addr()
	restarted.join(0).await("it to lead", restarted.leading.Load)
}

func TestLiveNimbusWithTheSameAddressStays(t *testing.T) {
	zk := openTree(t)
	leader := newProcess(t, zk).join(0)
	twin := newProcess(t, zk)
	twin.latch.monitor.address = leader.port.Addr()
	twin.join(0).await("both to answer", func() bool { return leader.version() == 2 && twin.version() == 2 })
	drive.Equal(t, "a late removal", twin.latch.monitor.remove(t.Context(), leader.latch.id, 1) != nil, true)
	drive.Equal(t, "it is queued", leader.queued(), true)
}

func TestFrozenLeaderIsNotChallenged(t *testing.T) {
	zk := openTree(t)
	leader := newProcess(t, zk).join(0)
	leader.freeze()
	follower := newProcess(t, zk)
	follower.latch.monitor.timing.renew = time.Millisecond
	follower.join(1).awaitDials()
	drive.Equal(t, "challenges", leader.version(), 0)
}

func TestOnlyARefusalRightAfterAConnectionCounts(t *testing.T) {
	for _, errno := range []syscall.Errno{syscall.ETIMEDOUT, syscall.EHOSTUNREACH, syscall.ENETUNREACH} {
		t.Run(errno.Error(), func(t *testing.T) {
			leader, follower := leaderAndFollower(t)
			leader.freeze()
			follower.breakNetwork(errno)
			follower.awaitDials()
			follower.breakNetwork(syscall.ECONNREFUSED)
			follower.awaitDials()
			drive.Equal(t, "challenges", leader.version(), 0)
		})
	}
}

func TestFollowerThatNeverReachedTheLeaderChallengesNobody(t *testing.T) {
	zk := openTree(t)
	leader := newProcess(t, zk).join(0)
	leader.kill()
	newProcess(t, zk).join(1).awaitDials()
	drive.Equal(t, "challenges", leader.version(), 0)
}

func TestLiveLeaderAnswersEachChallenge(t *testing.T) {
	leader, follower := leaderAndFollower(t)
	for round := range int32(2) {
		follower.breakNetwork(syscall.ECONNREFUSED)
		follower.awaitDials()
		drive.Equal(t, "challenges and answers", leader.version(), 2*(round+1))
		follower.healNetwork()
	}
	drive.Equal(t, "it leads", leader.leading.Load(), true)
	drive.Equal(t, "terms", leader.terms.Load(), 1)
}

// removeWrongly has the follower remove a leader that is too slow to answer.
func removeWrongly(leader, follower *process) {
	leader.stalled.Lock()
	defer leader.stalled.Unlock()
	follower.breakNetwork(syscall.ECONNREFUSED)
	follower.await("the follower to lead", follower.leading.Load)
}

func TestWronglyRemovedLeaderRejoinsAndCannotBeRemovedAgain(t *testing.T) {
	leader, follower := leaderAndFollower(t)
	removeWrongly(leader, follower)
	leader.await("it to queue again", func() bool { return leader.queued() && !leader.leading.Load() })
	follower.kill()
	leader.await("it to lead again", leader.leading.Load)

	restarted := newProcess(t, leader.Client).join(0)
	leader.freeze()
	restarted.latch.monitor.challenge(t.Context(), leader.latch.id, "a test")
	drive.Equal(t, "its node", leader.version(), -1)
	drive.Equal(t, "it is queued", leader.queued(), true)
}

func TestImmunityEnds(t *testing.T) {
	zk := openTree(t)
	leader := newProcess(t, zk)
	leader.latch.monitor.timing.immunity = time.Millisecond
	leader.join(0)
	removeWrongly(leader, newProcess(t, zk).join(1))
	leader.await("a new node", func() bool { return leader.version() == 0 })
}

// An older release, a Java Nimbus and `nimbo recover` answer no challenges, and have no node that says they do.
func TestLeaderThatAnswersNoChallengesIsLeftToItsSession(t *testing.T) {
	zk := openTree(t)
	old := newProcess(t, zk)
	old.latch.monitor = nil
	old.join(0)
	second := newProcess(t, zk).join(0)
	third := newProcess(t, zk).join(1)
	old.kill()
	second.kill()
	third.await("the other to be removed", func() bool { return !second.queued() })
	drive.Equal(t, "it is queued", old.queued(), true)
}

func TestPortThatClosesEveryConnectionIsDialledSlowly(t *testing.T) {
	t.Parallel()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	const dials = 6
	left := dials
	m := &monitor{timing: usualTiming, dial: func(context.Context, string, string) (net.Conn, error) {
		if left--; left == 0 {
			stop()
		}
		ours, theirs := net.Pipe()
		return ours, theirs.Close()
	}}
	var least time.Duration
	pauses := loop.Backoff{First: usualTiming.firstPause, Longest: usualTiming.lastPause}
	for range dials - 1 {
		least += pauses.Next()
	}
	began := time.Now()
	drive.Equal(t, "refused", m.awaitRefusal(ctx, "pipe"), false)
	drive.Equal(t, "it paused", time.Since(began) >= least, true)
}
