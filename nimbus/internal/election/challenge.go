package election

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/nimbo-project/nimbo/internal/coord"
	"github.com/nimbo-project/nimbo/internal/loop"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/nimbus/internal/state"
)

// A candidate is the content of the ephemeral node by which a Nimbus offers to answer challenges. A challenger sets
// Challenged, and the Nimbus answers by clearing it. One that has no such node is never removed from the election.
type candidate struct {
	// Listens is a host:port on which the process accepts connections for as long as it serves.
	Listens    string `json:"listens"`
	Challenged bool   `json:"challenged,omitempty"`
}

func candidatePath(id string) string { return state.CandidatesDir + "/" + id }

func (c candidate) encode() []byte {
	data, _ := json.Marshal(c) // a string and a bool cannot fail
	return data
}

func (m *monitor) readCandidate(ctx context.Context, id string) (c candidate, version int32, err error) {
	node, err := m.zk.Get(ctx, candidatePath(id))
	if err != nil {
		return c, 0, err
	}
	if err := json.Unmarshal(node.Data, &c); err != nil {
		return c, 0, fmt.Errorf("%s: %w", candidatePath(id), err)
	}
	return c, node.Version, nil
}

// answerChallenges keeps this Nimbus's node in place and unchallenged until ctx ends.
//
// Only the one that was removed can know that a guess was wrong, so the limit on wrong guesses is kept here: it goes
// without the node for a while. That holds however many challengers there are, and however often they restart.
func (m *monitor) answerChallenges(ctx context.Context) {
	path := candidatePath(m.id)
	var announcedIn int64 // a session
	loop.Run(ctx, m.log, "answering other Nimbuses' challenges", func(ctx context.Context) error {
		changed, err := m.zk.Watch(ctx, path)
		if err != nil {
			return err
		}
		_, err = m.zk.Get(ctx, path)
		missing := errors.Is(err, coord.ErrNoNode)
		if err != nil && !missing {
			return err
		}
		session, err := m.zk.Session(ctx) // after the read, so that an expiry is not taken for a removal
		if err != nil {
			return err
		}
		if missing && session == announcedIn {
			m.log.Warn("this Nimbus was taken for dead and removed from the election; for a while only its session's end can do that",
				"for", m.timing.immunity)
			announcedIn = 0
			loop.Sleep(ctx, m.timing.immunity)
			return nil
		}
		if missing || session != announcedIn {
			err = coord.Announce(ctx, m.zk, path, candidate{Listens: m.address}.encode())
		} else {
			err = m.answer(ctx)
		}
		if err != nil {
			return err
		}
		announcedIn = session
		select {
		case <-changed:
		case <-ctx.Done():
		}
		return nil
	})
}

// answer never makes the node again, so that a removal just before it is noticed.
func (m *monitor) answer(ctx context.Context) error {
	own, version, err := m.readCandidate(ctx, m.id)
	if err == nil && own.Challenged {
		err = m.zk.Multi(ctx, coord.Set(candidatePath(m.id), candidate{Listens: m.address}.encode(), version))
	}
	return ignoreRace(err)
}

// challenge removes a Nimbus from the election unless it answers in time. If ZooKeeper fails meanwhile, the Nimbus is
// left to its session, since it may have had no chance to answer.
func (m *monitor) challenge(ctx context.Context, id, reason string) {
	peer, version, err := m.readCandidate(ctx, id)
	if err == nil && !peer.Challenged {
		peer.Challenged = true
		err = m.zk.Multi(ctx, coord.Set(candidatePath(id), peer.encode(), version))
		version++
	}
	if err == nil {
		err = m.awaitSilence(ctx, id)
	}
	if err == nil {
		err = m.remove(ctx, id, version)
	}
	switch {
	case err == nil:
		m.removed()
		m.log.Info("removed a dead Nimbus from the election", "nimbus", peer.Listens, "reason", reason)
	case ignoreRace(err) != nil && ctx.Err() == nil:
		m.log.Warn("cannot challenge a Nimbus that seems dead, so it is left to its session", "nimbus", peer.Listens, "error", err)
	}
}

// awaitSilence gives a Nimbus its time to answer. It fails if the node has changed or the connection was lost meanwhile.
func (m *monitor) awaitSilence(ctx context.Context, id string) error {
	changed, err := m.zk.Watch(ctx, candidatePath(id))
	if err != nil {
		return err
	}
	loop.Sleep(ctx, m.timing.answer) // in full, which also spaces challenges out
	select {
	case <-changed:
		return coord.ErrVersion
	default:
		return nil
	}
}

// remove deletes a Nimbus's nodes in one transaction, which fails if it has answered the challenge of that version.
func (m *monitor) remove(ctx context.Context, id string, version int32) error {
	queue, err := coord.Queue(ctx, m.zk, wire.LatchDir)
	if err != nil {
		return err
	}
	ops := []coord.Op{coord.Delete(candidatePath(id), version)}
	for _, name := range queue {
		if strings.HasPrefix(name, latchPrefix(id)) {
			ops = append(ops, coord.Delete(wire.LatchDir+"/"+name, coord.AnyVersion))
		}
	}
	return m.zk.Multi(ctx, ops...)
}

// ignoreRace drops the errors that say that someone else changed a node first.
func ignoreRace(err error) error {
	if errors.Is(err, coord.ErrNoNode) || errors.Is(err, coord.ErrVersion) {
		return nil
	}
	return err
}
