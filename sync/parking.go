package blobsync

import (
	"container/list"
	"context"
	"io"
	"os"
	"sync"
	"syscall"
)

// handles is what a Reader has open.
type handles struct {
	file       *os.File
	remote     io.ReadCloser
	stopRemote context.CancelFunc

	place *list.Element // while they are parked
}

func (h *handles) closeFile() {
	if h.file != nil {
		_ = h.file.Close()
		h.file = nil
	}
}

func (h *handles) closeRemote() {
	if h.remote != nil {
		h.stopRemote()
		_ = h.remote.Close()
		h.remote = nil
	}
}

// parking holds the handles of Readers between their calls, and closes those that have waited longest when there are
// too many. A Reader opens them again, so any number of idle ones cost a bounded number of descriptors.
type parking struct {
	limit int

	mu     sync.Mutex
	parked list.List // of *handles, the latest first
}

// park hands h over until take.
func (p *parking) park(h *handles) {
	if h.file == nil && h.remote == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	h.place = p.parked.PushFront(h)
	if p.parked.Len() > p.limit {
		p.close(p.parked.Back())
	}
}

// take gives h back, open or not.
func (p *parking) take(h *handles) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if h.place != nil {
		p.parked.Remove(h.place)
		h.place = nil
	}
}

// closeOldest frees a descriptor, if it holds one.
func (p *parking) closeOldest() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	oldest := p.parked.Back()
	if oldest != nil {
		p.close(oldest)
	}
	return oldest != nil
}

// closeRemoved frees the space of removed files that idle readers hold open. It reports whether it closed any.
func (p *parking) closeRemoved() (closed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for e := p.parked.Front(); e != nil; {
		next := e.Next()
		if isRemoved(e.Value.(*handles).file) {
			p.close(e)
			closed = true
		}
		e = next
	}
	return closed
}

// isRemoved is false for a nil file.
func isRemoved(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Sys().(*syscall.Stat_t).Nlink == 0
}

// close needs the lock.
func (p *parking) close(e *list.Element) {
	h := p.parked.Remove(e).(*handles)
	h.place = nil
	h.closeFile()
	h.closeRemote()
}
