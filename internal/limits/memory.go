package limits

import (
	"math"
	"runtime/debug"
)

// plenty is the memory at which every buffer's budget has its full size. A process with no limit is taken to have it.
const plenty = 4 << 30

// Memory returns the bytes that the budgets of work in progress are shares of: Go's memory limit, or 4 GiB if that is less.
func Memory() int64 { return min(AllMemory(), plenty) }

// AllMemory returns the bytes that the budgets of a cluster's state are shares of: Go's memory limit, or 4 GiB if there is none.
func AllMemory() int64 {
	if limit := debug.SetMemoryLimit(-1); limit < math.MaxInt64 {
		return limit
	}
	return plenty
}
