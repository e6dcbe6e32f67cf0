package limits

import (
	"math"
	"syscall"
)

// A Count limits things that each take a file descriptor and some memory.
//
// The descriptors are shared out thus: a third to Thrift connections, a quarter to downloads, a sixteenth each to blob
// uploads, jar uploads and pushes, and a thirty-second to HTTP. That leaves a fifth for ZooKeeper, the bucket and files.
type Count struct {
	// Most is the limit when there is plenty of both.
	Most int
	// PerMemory and PerDescriptors allow one for each so many bytes of Memory, and descriptors of the process.
	PerMemory, PerDescriptors int64
}

// Now returns the limit. It can change, since a running process's descriptor limit can.
func (c Count) Now() int {
	const fewest = 4
	return int(max(fewest, min(int64(c.Most), Memory()/c.PerMemory, descriptors()/c.PerDescriptors)))
}

func descriptors() int64 {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int64(min(limit.Cur, math.MaxInt32))
}

// Surplus returns how many of those open to reclaim at a limit, so that another fits. It is a few more than are needed,
// so that one Rank serves many newcomers.
func Surplus(open, limit int) int {
	if open < limit {
		return 0
	}
	return open - limit + 1 + limit/64
}
