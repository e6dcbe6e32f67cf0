package blobstore

import (
	"sync"
	"time"
)

// timeline remembers when this process saw the store reach each revision. It goes by the monotonic clock alone.
type timeline struct {
	mu    sync.Mutex
	marks []mark // oldest first
}

type mark struct {
	revision Revision
	seen     time.Time
}

// advance notes the head, and returns the latest revision that was noted at least age ago, or else the zero one.
func (t *timeline) advance(head Revision, age time.Duration) (aged Revision) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.marks) == 0 || t.marks[len(t.marks)-1].revision.Compare(head) < 0 {
		t.marks = append(t.marks, mark{revision: head, seen: time.Now()})
	}
	for len(t.marks) > 1 && time.Since(t.marks[1].seen) >= age {
		t.marks = t.marks[1:]
	}
	if time.Since(t.marks[0].seen) < age {
		return Revision{}
	}
	return t.marks[0].revision
}
