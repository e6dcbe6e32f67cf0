package main

import (
	"log/slog"
	"math"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"
)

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
