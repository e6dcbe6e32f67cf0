// Package topology holds the values that describe a topology, and the rules for them.
//
// It validates and normalises submitted topologies. From a stored topology it derives the system components, the task
// numbers and the executors. Storm's workers derive those too, and nothing would detect a disagreement, so the rules have
// to match Storm's exactly. The package's only I/O is to read the files of other Storm versions.
package topology

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nimbo-project/nimbo/conf"
	"github.com/nimbo-project/nimbo/internal/wire"
	"github.com/nimbo-project/nimbo/internal/wire/assignment"
)

// Topology is a submitted topology at one moment. It is never modified: a change makes a new one.
type Topology struct {
	ID         string
	Base       *wire.StormBase
	Assignment *assignment.Assignment // nil until it is scheduled
	// Deadline is when its pending kill or rebalance takes effect, and otherwise zero. Only the leader reads it.
	Deadline time.Time
	// Definition is nil when the topology's blobs cannot be read, and Problem then says why.
	Definition *Definition
	Problem    error
	// SchedStatus is what the scheduler says of the topology, such as why it is short of workers.
	SchedStatus string
	Health      Health
	// Deploy is the latest deploy that the topology is a version of, or nil. It may have ended.
	Deploy *Deploy
}

// Defined returns an error unless the topology's blobs could be read.
func (t *Topology) Defined() error {
	if t.Definition == nil {
		return fmt.Errorf("topology %s: %w", t.ID, t.Problem)
	}
	return nil
}

// Conf returns the stored conf, which is empty if it cannot be read.
func (t *Topology) Conf() conf.Map {
	if t.Definition == nil {
		return nil
	}
	return t.Definition.Conf
}

// Keys returns the keys of the blobs that the topology's workers download, as far as they are known, sorted.
func (t *Topology) Keys() []string {
	if t.Definition == nil {
		return sortedSet(BlobKeys(t.ID))
	}
	return sortedSet(BlobKeys(t.ID), t.Definition.Needs())
}

// PendingRebalance returns the options of a rebalance that is under way, and otherwise empty ones. A Java Nimbus leaves
// old options in place, so the status decides.
func PendingRebalance(base *wire.StormBase) *wire.RebalanceOptions {
	if base.Status != wire.TopologyStatus_REBALANCING {
		return &wire.RebalanceOptions{}
	}
	return orZero(orZero(base.TopologyActionOptions).RebalanceOptions)
}

// SortByID puts topologies in the order of their ids.
func SortByID(topologies []*Topology) {
	slices.SortFunc(topologies, func(a, b *Topology) int { return strings.Compare(a.ID, b.ID) })
}

// Source is where topologies are looked up: in ZooKeeper, or in the memory of the leader that wrote them.
type Source interface {
	// All returns the topologies in the order of their ids.
	All(ctx context.Context) ([]*Topology, error)
	ByID(ctx context.Context, id string) (*Topology, error)
	ByName(ctx context.Context, name string) (*Topology, error)
	// Supervisors returns the live supervisors by node id.
	Supervisors(ctx context.Context) (map[string]*wire.SupervisorInfo, error)
}

// NotAliveError means that no topology has the name or id.
type NotAliveError struct{ Name string }

func (e *NotAliveError) Error() string { return e.Name + " is not alive" }

// IsNotAlive reports whether err is a NotAliveError.
func IsNotAlive(err error) bool { return errors.As(err, new(*NotAliveError)) }
