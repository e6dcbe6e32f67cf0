package election

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
)

// timing is how quickly a monitor acts.
type timing struct {
	// answer is how long a challenged Nimbus has to show that it lives. It is most of a failover's time.
	answer time.Duration
	// immunity is how long a Nimbus that was removed by mistake cannot be removed again.
	immunity time.Duration
	// renew is how long a connection is held. It never logs in, and a SASL or TLS port complains of that after 10 s.
	renew time.Duration
	// The pause between connections doubles from the first to the last while they fail or end early.
	firstPause, lastPause time.Duration
}

var usualTiming = timing{
	answer: 400 * time.Millisecond, immunity: time.Hour, renew: 5 * time.Second,
	firstPause: 10 * time.Millisecond, lastPause: time.Second,
}

// A monitor removes Nimbuses whose processes are gone from the election, without waiting for their sessions to end. It
// watches all the others, since a dead follower would hold up the next failover. Fencing makes a wrong guess safe.
type monitor struct {
	zk      coord.Client
	log     *slog.Logger
	id      string
	address string
	removed func()
	timing  timing
	dial    func(ctx context.Context, network, address string) (net.Conn, error)
}

// RemoveDead makes this Nimbus remove dead ones from the election, and lets the others do the same to it. The process
// has to be listening at the host:port address. It calls removed for each that it removes. Call it before Run.
func (l *Latch) RemoveDead(address string, removed func()) {
	dialer := &net.Dialer{Timeout: usualTiming.renew}
	l.monitor = &monitor{zk: l.zk, log: l.log, id: l.id, address: address, removed: removed, timing: usualTiming, dial: dialer.DialContext}
}

// watchPeers watches each other candidate for as long as it has a node, until ctx ends.
func (m *monitor) watchPeers(ctx context.Context) {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	watched := map[string]context.CancelFunc{}
	loop.Run(ctx, m.log, "watching the other Nimbuses", func(ctx context.Context) error {
		if err := coord.MakeDirs(ctx, m.zk, state.CandidatesDir); err != nil {
			return err
		}
		changed, err := m.zk.WatchChildren(ctx, state.CandidatesDir)
		if err != nil {
			return err
		}
		ids, err := coord.List(ctx, m.zk, state.CandidatesDir)
		if err != nil {
			return err
		}
		for id, stop := range watched {
			if !slices.Contains(ids, id) {
				stop()
				delete(watched, id)
			}
		}
		for _, id := range ids {
			if id != m.id && watched[id] == nil {
				listed, stop := context.WithCancel(ctx)
				watched[id] = stop
				watchers.Go(func() { m.watchPeer(ctx, listed, id) })
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
		return nil
	})
}

// watchPeer challenges a candidate whenever it seems dead, until listed ends. A challenge runs under ctx instead, since
// its own success ends listed.
func (m *monitor) watchPeer(ctx, listed context.Context, id string) {
	var peer candidate
	loop.Until(listed, m.log, "reading another Nimbus's address", func(ctx context.Context) (err error) {
		peer, _, err = m.readCandidate(ctx, id)
		return ignoreRace(err)
	})
	switch peer.Listens {
	case "":
	case m.address: // a restart can be so quick that no connection is refused
		m.challenge(ctx, id, "this Nimbus has its address")
	default:
		for m.awaitRefusal(listed, peer.Listens) {
			m.challenge(ctx, id, "it closed its connection and refused a new one")
		}
	}
}

// awaitRefusal holds a connection to the address. It returns true when one has ended and the next is refused, and false
// when ctx ends. A refusal alone may be a firewall's, and a timeout says nothing of the process.
func (m *monitor) awaitRefusal(ctx context.Context, address string) bool {
	pauses := loop.Backoff{First: m.timing.firstPause, Longest: m.timing.lastPause}
	// After a connection, the next goes to the same IP address: the name may have others, or have gone with its process.
	target := address
	reached := false
	for ctx.Err() == nil {
		conn, err := m.dial(ctx, "tcp", target)
		switch {
		case err == nil:
			target = conn.RemoteAddr().String()
			reached = true
			if m.hold(ctx, conn) >= m.timing.lastPause {
				pauses.Reset()
				continue
			}
		case reached && errors.Is(err, syscall.ECONNREFUSED):
			return true
		case errors.Is(err, syscall.ECONNRESET): // a dying process's port can outlast its connections by a moment
		default:
			target = address
			reached = false
		}
		loop.Sleep(ctx, pauses.Next())
	}
	return false
}

// hold sends nothing, and closes the connection when the other side has or it is due for renewal. It returns its age.
func (m *monitor) hold(ctx context.Context, conn net.Conn) time.Duration {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	began := time.Now()
	_ = conn.SetReadDeadline(began.Add(m.timing.renew))
	_, _ = io.Copy(io.Discard, conn)
	return time.Since(began)
}
