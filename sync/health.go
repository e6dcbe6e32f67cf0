package blobsync

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"
	"time"

	"github.com/nimbo-project/nimbo/blobstore"
	"github.com/nimbo-project/nimbo/internal/loop"
)

const (
	probeInterval = time.Second
	// probePatience is how long a probe may take before the disk counts as hung.
	probePatience = 30 * time.Second
	// minRoom is the least space that makes a disk of any use to uploads.
	minRoom = 1 << 20
	// blockSize is about the least that a file takes.
	blockSize = 4 << 10
)

// isFull reports whether err says that there is no space.
func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// isShortage reports whether err says that the process or the kernel is out of something, for now.
func isShortage(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
}

// isDamage reports whether err shows that a file is gone, short, wrong or unreadable on the medium. No other error says
// anything about the file.
func isDamage(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) || errors.Is(err, blobstore.ErrCorrupt) ||
		errors.Is(err, syscall.EIO)
}

// watchDisk probes the disk until ctx ends. One failure alone is no problem: it may have met a wipe, or the moment
// between an upload's end and the return of its space.
func (m *Mirror) watchDisk(ctx context.Context) {
	for failing := false; ctx.Err() == nil; loop.Sleep(ctx, m.probeInterval) {
		hung := time.AfterFunc(probePatience, func() { m.setProblem(fmt.Errorf("no answer for %v", probePatience)) })
		err := m.probe()
		hung.Stop()
		if err == nil || failing {
			m.setProblem(err)
		}
		failing = err != nil
	}
}

// probe returns why an upload would fail. Space that copies or other uploads take is no reason, since it can be had back.
func (m *Mirror) probe() error {
	before := m.occupied()
	err := m.dir.probe()
	if err != nil && !isFull(err) {
		return err
	}
	room := max(before, m.occupied())
	if err == nil {
		room += m.dir.free()
		err = syscall.ENOSPC
	}
	if room < minRoom {
		return err
	}
	return nil
}

// occupied returns about how much of the disk the copies and spools take.
func (m *Mirror) occupied() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.bytes + m.spooled.Load() + blockSize*int64(len(m.copies)+m.spools)
}

// currentProblem is empty while the disk works.
func (m *Mirror) currentProblem() string {
	if problem := m.problem.Load(); problem != nil {
		return *problem
	}
	return ""
}

// setProblem takes nil when the disk works. A spell of trouble keeps its first cause, and is logged once.
func (m *Mirror) setProblem(err error) {
	if err == nil {
		if m.problem.Swap(nil) != nil {
			m.log.Info("the local disk works again", "directory", m.dir.path)
			m.rescan.Store(true)
			m.changed.Raise()
		}
		return
	}
	if inPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = inPath.Err // the probe's file name means nothing
	}
	problem := fmt.Sprintf("it cannot write to %s (storm.local.dir): %v", m.dir.path, err)
	if m.problem.CompareAndSwap(nil, &problem) {
		m.log.Error("this Nimbus cannot take uploads or keep new local copies", "reason", problem)
		m.changed.Raise()
	}
}
