package state

import (
	"context"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
)

// A time that is stored in a node comes from another machine's clock. Before it makes anything end, ZooKeeper's clock has
// to agree: that one stamped the node's write, and so can say how long ago it was.

// zooKeeperClock returns what tells when a node was written, by this machine's clock.
func (s *State) zooKeeperClock(ctx context.Context) (written func(coord.Node) time.Time, err error) {
	ours := time.Now()
	theirs, err := coord.Now(ctx, s.zk, nimboDir)
	return func(node coord.Node) time.Time { return ours.Add(node.Modified.Sub(theirs)) }, err
}

// AssignedAt returns when a topology's assignment was last written, by this machine's clock.
func (s *State) AssignedAt(ctx context.Context, id string) (time.Time, error) {
	node, err := s.zk.Get(ctx, assignmentsDir+"/"+id)
	if err != nil {
		return time.Time{}, err
	}
	written, err := s.zooKeeperClock(ctx)
	return written(node), err
}
