package blobsync

import (
	"syscall"

	"github.com/nimbo-project/nimbo/internal/limits"
)

// chunkSize is the most that a download asks for at once.
const chunkSize = 1 << 20

// budget is what a Mirror may use of the process's memory and descriptors.
type budget struct {
	fetches int   // under way
	streams int   // chunks on their way from the bucket to readers
	parked  int   // files and connections of readers that are between calls
	readAll int64 // bytes of one blob
	spooled int64 // bytes of all unfinished uploads together
}

// processBudget gives fetches, streams and parked readers a 32nd of the memory each, and under half of the
// descriptors between them.
func processBudget() budget {
	descriptors := int64(1 << 20)
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil {
		descriptors = int64(min(limit.Cur, 1<<20))
	}
	memory := limits.Memory()
	share := func(bytesEach, descriptorsEach int64) int {
		return int(max(min(memory/32/bytesEach, descriptors/8/descriptorsEach), 2))
	}
	return budget{
		fetches: share(parallelRanges*bufferSize, parallelRanges+1),
		streams: share(chunkSize, 1),
		parked:  share(bufferSize, 1),
		readAll: memory / 8, // no less than the decoders take
		spooled: 128 << 30,
	}
}
