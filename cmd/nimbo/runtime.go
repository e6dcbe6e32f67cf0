package main

import (
	"log/slog"
	"math"
	"os"
	"runtime"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"
)

// leastThreads may run Go code at once, however few the cores. Go notices a client's next call only when a thread is idle,
// and one upload keeps two busy: one hashes, and one sends.
const leastThreads = 4

// tuneRuntime fits Go's runtime to a Nimbus.
func tuneRuntime(log *slog.Logger) {
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) < leastThreads {
		runtime.GOMAXPROCS(leastThreads)
	}
	limitMemory(log)
}

// limitMemory makes nine tenths of the container's memory Go's limit, unless GOMEMLIMIT gives one.
func limitMemory(log *slog.Logger) {
	limit, err := memlimit.Set()
	switch {
	case err != nil:
		log.Debug("found no container's memory limit", "reason", err)
	case limit < math.MaxInt64:
		log.Info("keeping within a memory limit", "limit", humanize.IBytes(uint64(limit)))
	}
}
