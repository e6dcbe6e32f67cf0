package blobstore

import (
	"context"
	"time"

	"github.com/nimbo-project/nimbo/internal/coord"
)

// A single wrong clock must not end a lease early. So a lease has expired only in one of two cases:
//
//   - This process has watched it go unrenewed for its whole length.
//   - Two clocks agree. By this process's clock, the expiry time that the writer gave has passed. By ZooKeeper's, the node
//     has not been written for the lease's length.

// longOverdue is far more than two clocks can differ while both machines use S3, which allows each 15 minutes.
const longOverdue = 24 * time.Hour

// sighting is when this process first saw a version of a lease.
type sighting struct {
	version int32
	at      time.Time
}

// expiredLeases returns the leases that their writers have stopped renewing, by object. It needs the collector's lock.
// With readOnly it cannot ask ZooKeeper's clock, and may return too many.
func (s *Store) expiredLeases(ctx context.Context, readOnly bool) (map[string]coord.Node, error) {
	began := time.Now()
	nodes, err := coord.ReadDir(ctx, s.zk, leasesDir)
	if err != nil {
		return nil, err
	}
	sightings := map[string]sighting{}
	expired := map[string]coord.Node{}
	overdue := map[string]time.Duration{} // to the lease's length
	for object, node := range nodes {
		if !IsObject(object) {
			continue
		}
		first, ok := s.collector.leases[object]
		if !ok || first.version != node.Version {
			first = sighting{version: node.Version, at: time.Now()}
		}
		sightings[object] = first
		expires, length := s.readLease(object, node)
		switch {
		case length == 0, began.Sub(first.at) >= length, readOnly && began.After(expires):
			expired[object] = node
		case began.After(expires):
			overdue[object] = length
		}
	}
	s.collector.leases = sightings
	if len(overdue) == 0 {
		return expired, nil
	}
	now, err := coord.Now(ctx, s.zk, rootPath)
	for object, length := range overdue {
		if err == nil && now.Sub(nodes[object].Modified) >= length {
			expired[object] = nodes[object]
		}
	}
	return expired, err
}

// readLease returns a length of 0 for a lease that no live writer can have written.
func (s *Store) readLease(object string, node coord.Node) (expires time.Time, length time.Duration) {
	var l lease
	switch err := decodeJSON(object, node.Data, &l); {
	case err == nil && l.Millis > 0:
		return l.Expires, time.Duration(l.Millis) * time.Millisecond
	case err == nil && time.Since(l.Expires) < longOverdue:
		return l.Expires, s.leaseTime
	}
	return l.Expires, 0
}
