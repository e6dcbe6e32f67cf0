package bucket

import (
	"context"

	"github.com/nimbo-project/nimbo/internal/limits"
)

// smallBody is the largest body that fits a socket's buffer, and so holds none of ours while the server is slow.
// Every record is that small.
const smallBody = 64 << 10

// lanes bound the requests that change the bucket, and with them the buffers and connections of all uploads together.
// Each kind has its own, so that no number of large or abandoned uploads holds up a small commit.
type lanes struct {
	small, large lane // whole objects
	parts        lane
	ends         lane // of multipart uploads: their beginning and completion
	removals     lane
}

// newLanes allows about a sixteenth of the memory. A large body on its way takes some 320 KiB, and another request 32 KiB.
func newLanes() lanes {
	n := max(limits.Memory()/(16<<20), 8)
	return lanes{small: make(lane, 4*n), large: make(lane, n), parts: make(lane, n), ends: make(lane, n), removals: make(lane, n)}
}

func (l lanes) forObject(size int64) lane {
	if size <= smallBody {
		return l.small
	}
	return l.large
}

// A lane lets so many attempts run at once, in the order of their arrival.
type lane chan struct{}

// run holds a place for one attempt, and so not during the pause before the next.
func (l lane) run(ctx context.Context, attempt func() error) error {
	select {
	case l <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-l }()
	return attempt()
}
