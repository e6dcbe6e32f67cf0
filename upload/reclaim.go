package upload

import (
	"errors"
	"slices"
	"time"

	"github.com/nimbo-project/nimbo/internal/limits"
)

const (
	// spoolLimit is the mirror's refusal of an upload that it has no room for.
	spoolLimit limits.Name = "spool"
	// idleUpload is how long an upload has to be silent before it gives its disk space to a larger one.
	idleUpload = 5 * time.Second
	// keptCauses is how many of a table's reclaimed sessions can be told why, at least.
	keptCauses = 8192
)

var errReclaimed = errors.New("was ended to make room for others")

// A holding is a session, and the table that it is in.
type holding[T any] struct {
	table   *sessions[T]
	session *session[T]
}

// holdings lists the sessions, each of size one. Those of one connection are a group.
func (t *sessions[T]) holdings() []limits.Holding[holding[T]] {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := make([]limits.Holding[holding[T]], 0, len(t.all))
	for _, s := range t.all {
		all = append(all, limits.Holding[holding[T]]{
			Thing: holding[T]{t, s}, Client: s.peer.Client, Group: s.peer, Size: 1, Used: s.used, Abandoned: s.peer.Gone.Load(),
		})
	}
	return all
}

// reclaim ends the session and frees what it holds here, unless it is in a call.
func (h holding[T]) reclaim(cause error) bool {
	t, s := h.table, h.session
	if !s.mu.TryLock() {
		return false
	}
	defer s.mu.Unlock()
	if s.over {
		return false
	}
	name, _ := limits.Of(cause)
	t.metrics.Reclaimed(name)
	t.free(s.value)
	t.end(s, cause)
	return true
}

// trim reclaims sessions until there are fewer than limit. It fails if it can do nothing towards that.
func (t *sessions[T]) trim(limit int) bool {
	t.trimming.Lock()
	defer t.trimming.Unlock()
	surplus := limits.Surplus(t.count(), limit)
	if surplus == 0 {
		return true
	}
	cause := t.name.Errorf("this %s %w at the limit of %d sessions; begin it again", t.kind, errReclaimed, limit)
	all := t.holdings()
	limits.Rank(all)
	reclaimed := 0
	for _, h := range all {
		if reclaimed < surplus && h.Thing.reclaim(cause) {
			reclaimed++
		}
	}
	return reclaimed > 0
}

// enforce brings the table within a limit that has been lowered.
func (t *sessions[T]) enforce() {
	if limit := t.limit(); t.count() > limit {
		t.trim(limit)
	}
}

func (t *sessions[T]) count() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.all) + t.opening
}

// withRoom runs a write to the spool, again and again while other uploads can make room for it. Needy is the upload
// that it is for, or nil for a new one.
func (t *Transfers) withRoom(needy *upload, write func() error) error {
	for {
		seen := t.spoolsReclaimed.Load()
		err := write()
		if name, _ := limits.Of(err); name != spoolLimit {
			return err
		}
		if !t.reclaimSpool(needy, seen) {
			return err
		}
	}
}

// reclaimSpool ends one upload that is abandoned, idle or of a client that holds more than the needy one's. It need not
// if more than seen have been reclaimed by now.
func (t *Transfers) reclaimSpool(needy *upload, seen int64) bool {
	t.reclaiming.Lock()
	defer t.reclaiming.Unlock()
	if t.spoolsReclaimed.Load() > seen {
		return true
	}
	all := slices.Concat(t.blobs.holdings(), t.jars.holdings())
	for i, h := range all {
		all[i].Size = h.Thing.session.value.size.Load()
	}
	limits.Rank(all)
	cause := spoolLimit.Errorf("this upload %w at the limit of spool space; send it again", errReclaimed)
	holdsMore := true
	for _, h := range all {
		if h.Thing.session.value == needy {
			holdsMore = false
		}
		if h.Size > 0 && (holdsMore || time.Since(h.Used) > idleUpload) && h.Thing.reclaim(cause) {
			t.spoolsReclaimed.Add(1)
			return true
		}
	}
	return false
}

// causes remembers why the latest sessions were reclaimed.
type causes struct{ newer, older map[string]error }

func (c *causes) add(id string, cause error) {
	if c.newer == nil || len(c.newer) == keptCauses {
		c.older = c.newer
		c.newer = map[string]error{}
	}
	c.newer[id] = cause
}

func (c *causes) find(id string) error {
	if cause := c.newer[id]; cause != nil {
		return cause
	}
	return c.older[id]
}
