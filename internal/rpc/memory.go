package rpc

import (
	"context"
	"time"

	"github.com/nimbo-project/nimbo/internal/limits"
)

const (
	// unbudgeted is the buffer that any connection may have. It fits a kill, and most heartbeats.
	unbudgeted = 16 << 10
	// decodedWeight is how many bytes of memory each byte of a request may become.
	decodedWeight = 10
	// maxHeartbeat is the size beyond which a heartbeat gets no favour.
	maxHeartbeat = 1 << 20
)

// budgets keep the kinds of call apart, so that those of one kind that pile up delay no other.
type budgets struct {
	uploads, downloads *budget // chunks
	supervisors        *budget // heartbeats and assignments
	requests, replies  *budget // of all other calls
}

func (s *Server) newBudgets() budgets {
	share := func(name limits.Name, sixteenths int64, patience time.Duration) *budget {
		total := s.MaxBuffered / 16 * sixteenths
		return &budget{
			name: name, total: total, patience: patience, timeout: s.StallTimeout, metrics: s.Metrics,
			free: total, loans: map[*loan]struct{}{},
		}
	}
	return budgets{
		uploads:     share("upload_buffers", 4, s.patience()),
		downloads:   share("download_buffers", 4, 10*s.patience()), // nobody waits for these
		supervisors: share("supervisor_buffers", 1, s.patience()),
		requests:    share("request_buffers", 4, s.patience()),
		replies:     share("reply_buffers", 3, s.patience()),
	}
}

func isUpload(method string) bool { return method == "uploadChunk" || method == "uploadBlobChunk" }

func isHeartbeat(method string) bool {
	return method == "sendSupervisorWorkerHeartbeats" || method == "sendSupervisorWorkerHeartbeat"
}

// reserveUnread is for a request that is outgrowing the unbudgeted buffer.
func (c *serverConn) reserveUnread(start []byte, size int) error {
	h, _ := c.readHeader(c.ctx, start) // a bad one is refused later
	err := c.reserveRequest(h.method, size)
	c.frames.loan.awaitPeer()
	return err
}

// reserveRead is for a request that has arrived, and so cannot stall.
func (c *serverConn) reserveRead(method string, size int) error {
	l := &c.frames.loan
	l.awaitNothing()
	if l.budget != nil {
		return nil
	}
	defer func(before bool) { l.prompt = before }(l.prompt)
	l.prompt = true
	return c.reserveRequest(method, size)
}

// reserveRequest borrows all that a request of the given size will take until its call ends. Borrowing it in one step
// keeps half-read requests from filling a budget and waiting for each other.
func (c *serverConn) reserveRequest(method string, size int) error {
	budgets := &c.server.budgets
	buffer := int64(capacity(size))
	decoded := decodedWeight * int64(size)
	switch {
	case size <= readAhead, isUpload(method) && size <= unbudgeted:
		return nil
	case isUpload(method):
		return c.borrow(budgets.uploads, buffer)
	case isHeartbeat(method) && size <= maxHeartbeat:
		return c.borrow(budgets.supervisors, buffer+decoded)
	}
	return c.borrow(budgets.requests, buffer+decoded)
}

// reserveReply borrows for a reply while it is being encoded, when the request is no longer needed.
func (c *serverConn) reserveReply(size int) error {
	if c.scratch.bytes != nil {
		return nil
	}
	c.frames.release()
	if c.method == "getSupervisorAssignments" {
		return c.borrow(c.server.budgets.supervisors, int64(size))
	}
	return c.borrow(c.server.budgets.replies, int64(size))
}

func (c *serverConn) borrow(b *budget, size int64) error {
	err := c.frames.loan.raise(c.ctx, b, size)
	c.borrowedAt = time.Now()
	return err
}

// Scratch returns up to n bytes, not zeroed, that a handler may fill and return as its binary result. They are sent
// without a copy and reused once the reply has been written. It never waits: when memory is short it returns 16 KiB.
// Call it from the handler's own goroutine. A second use in one call, or one outside a handler, allocates.
func Scratch(ctx context.Context, n int) []byte {
	c, ok := ctx.Value(connKey{}).(*serverConn)
	if !ok || c.scratch.bytes != nil {
		return make([]byte, n)
	}
	if n > unbudgeted {
		c.borrowedAt = time.Now()
		if !c.frames.loan.try(c.server.budgets.downloads, int64(capacity(n))) {
			n = unbudgeted
		}
	}
	return c.scratch.grow(nil, n)[:n:n]
}
