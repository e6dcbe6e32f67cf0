package election

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
)

// electionWait is how long a caller waits for an election to end before it is told that there is no leader.
const electionWait = 3 * time.Second

// ErrNoLeader means that no Nimbus leads at the moment.
var ErrNoLeader = errors.New("no Nimbus is the leader at the moment; try again shortly")

// Registry knows the Nimbuses and which of them leads. Supervisors ask before every heartbeat, so it answers from memory
// until ZooKeeper tells of a change.
type Registry struct {
	zk    coord.Client
	latch *Latch
	self  *wire.NimbusSummary
	log   *slog.Logger

	mu     sync.Mutex
	roster *roster
}

// roster is the Nimbuses as stored, where UptimeSecs is the time of the start.
type roster struct {
	nimbuses       []*wire.NimbusSummary
	leader         *wire.NimbusSummary // one of them, or nil
	leading        bool                // the leader is this process
	queued, joined <-chan struct{}
}

// NewRegistry returns the Registry of the Nimbus that self describes, with the time of its start as UptimeSecs.
// The latch may be nil in a process that only looks on. It then writes nothing, and reads the Nimbuses only once.
func NewRegistry(zk coord.Client, latch *Latch, self *wire.NimbusSummary, log *slog.Logger) *Registry {
	return &Registry{zk: zk, latch: latch, self: self, log: log}
}

// Run creates Storm's directories and keeps this Nimbus listed until ctx ends.
func (r *Registry) Run(ctx context.Context) {
	// Storm names the node by host alone, so two Nimbuses on one host collide.
	path := fmt.Sprintf("%s/%s%s:%d", wire.NimbusesDir, wire.NimboMark, r.self.Host, r.self.Port)
	loop.Run(ctx, r.log, "registering this Nimbus", func(ctx context.Context) error {
		data, err := wire.Marshal(r.self)
		if err != nil {
			return err
		}
		changed, err := r.zk.Watch(ctx, path)
		if err != nil {
			return err
		}
		if err := coord.MakeDirs(ctx, r.zk, state.Dirs...); err != nil {
			return err
		}
		if err := coord.Announce(ctx, r.zk, path, data); err != nil {
			return err
		}
		select {
		case <-changed:
			loop.Sleep(ctx, 100*time.Millisecond) // two Nimbuses given one address would otherwise spin
		case <-ctx.Done():
		}
		return nil
	})
}

// Nimbuses returns all that are live.
func (r *Registry) Nimbuses(ctx context.Context) ([]*wire.NimbusSummary, error) {
	ro, err := r.current(ctx)
	if err != nil {
		return nil, err
	}
	summaries := make([]*wire.NimbusSummary, len(ro.nimbuses))
	for i, n := range ro.nimbuses {
		summaries[i] = ro.summary(n)
	}
	return summaries, nil
}

// Leader returns the Nimbus that leads, and whether it is this one.
func (r *Registry) Leader(ctx context.Context) (_ *wire.NimbusSummary, self bool, _ error) {
	var timeout <-chan time.Time
	for {
		ro, err := r.current(ctx)
		if err != nil {
			return nil, false, err
		}
		if ro.leader != nil {
			return ro.summary(ro.leader), ro.leading, nil
		}
		if timeout == nil {
			timeout = time.After(electionWait)
		}
		select {
		case <-ro.queued:
		case <-ro.joined:
		case <-timeout:
			return nil, false, ErrNoLeader
		case <-ctx.Done():
			return nil, false, ErrNoLeader
		}
	}
}

func (ro *roster) summary(stored *wire.NimbusSummary) *wire.NimbusSummary {
	n := *stored
	n.UptimeSecs, n.IsLeader = max(int32(time.Now().Unix())-n.UptimeSecs, 0), stored == ro.leader
	return &n
}

func (r *Registry) current(ctx context.Context) (*roster, error) {
	r.mu.Lock()
	ro := r.roster
	r.mu.Unlock()
	if ro != nil {
		select {
		case <-ro.queued:
		case <-ro.joined:
		default:
			return ro, nil
		}
	}
	// A roster that is stored late has had its watches fire, so it does no harm.
	ro, err := r.read(ctx)
	if err == nil {
		r.mu.Lock()
		r.roster = ro
		r.mu.Unlock()
	}
	return ro, err
}

func (r *Registry) read(ctx context.Context) (ro *roster, err error) {
	ro = &roster{}
	if r.latch != nil {
		if err := r.watch(ctx, ro); err != nil {
			return nil, err
		}
	}
	nodes, err := coord.ReadDir(ctx, r.zk, wire.NimbusesDir)
	if err != nil {
		return nil, err
	}
	for _, node := range nodes {
		if n := new(wire.NimbusSummary); wire.Unmarshal(node.Data, n) == nil {
			ro.nimbuses = append(ro.nimbuses, n)
		}
	}
	slices.SortFunc(ro.nimbuses, func(a, b *wire.NimbusSummary) int {
		return cmp.Or(strings.Compare(a.Host, b.Host), cmp.Compare(a.Port, b.Port))
	})
	return ro, r.findLeader(ctx, ro)
}

func (r *Registry) watch(ctx context.Context, ro *roster) (err error) {
	if err := coord.MakeDirs(ctx, r.zk, wire.LatchDir, wire.NimbusesDir); err != nil {
		return err
	}
	if ro.queued, err = r.zk.WatchChildren(ctx, wire.LatchDir); err != nil {
		return err
	}
	ro.joined, err = r.zk.WatchChildren(ctx, wire.NimbusesDir)
	return err
}

func (r *Registry) findLeader(ctx context.Context, ro *roster) error {
	queue, err := coord.Queue(ctx, r.zk, wire.LatchDir)
	if err != nil || len(queue) == 0 {
		return err
	}
	node, err := r.zk.Get(ctx, wire.LatchDir+"/"+queue[0])
	if errors.Is(err, coord.ErrNoNode) {
		return nil
	} else if err != nil {
		return err
	}
	// The node holds host:port:tlsPort, or host:port up to Storm 2.6.
	names := func(n *wire.NimbusSummary) bool {
		return strings.HasPrefix(string(node.Data)+":", fmt.Sprintf("%s:%d:", n.Host, n.Port))
	}
	ro.leading = r.latch != nil && r.latch.owns(queue[0])
	if r.latch != nil && !ro.leading && names(r.self) {
		return nil // the node of a process that died at this address, which has yet to expire
	}
	if i := slices.IndexFunc(ro.nimbuses, names); i >= 0 {
		ro.leader = ro.nimbuses[i]
	}
	return nil
}
