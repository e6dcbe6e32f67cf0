package blobsync

import (
	"context"
	"slices"
	"time"
)

// maxLost keeps a member's node small.
const maxLost = 256

// Lost returns the objects that a live Nimbus has found missing or damaged in the bucket when it tried to read them. It
// reads what the Nimbuses have reported, at most 256 objects each, and makes no request to the bucket.
func (m *Mirror) Lost(ctx context.Context) (map[string]bool, error) {
	reports, err := m.reports(ctx)
	lost := map[string]bool{}
	for _, r := range reports {
		for _, object := range r.Lost {
			lost[object] = true
		}
	}
	return lost, err
}

// setLost records whether the bucket lacks an object's content. The finding is forgotten with the object's setback,
// unless another fetch or download confirms it. It needs the lock.
func (m *Mirror) setLost(object string, lost bool) {
	s := m.setbacks[object]
	if !lost && !s.lost {
		return
	}
	s.lost = lost
	if now := time.Now(); s.retry.Before(now) {
		s.retry = now
	}
	m.setbacks[object] = s
	m.changed.Raise()
}

// setLost is for a download straight from the bucket, which is all that ever reads a blob that no mirror has room for.
func (r *Reader) setLost(lost bool) {
	r.mirror.mu.Lock()
	defer r.mirror.mu.Unlock()
	r.mirror.setLost(r.content.Object, lost)
}

// lostObjects returns, sorted, the lost objects that a key still has. It needs the lock.
func (r *reconciler) lostObjects() (objects []string) {
	for object, s := range r.setbacks {
		if s.lost && r.references.strongest(object) != nil {
			objects = append(objects, object)
		}
	}
	slices.Sort(objects)
	return objects[:min(len(objects), maxLost)]
}
