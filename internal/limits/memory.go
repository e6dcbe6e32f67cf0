package limits

import "runtime/debug"

// plenty is the memory at which every budget has its full size. A process with no limit is taken to have it.
const plenty = 4 << 30

// Memory returns the bytes that budgets are shares of: Go's memory limit, or 4 GiB if that is less.
func Memory() int64 { return min(debug.SetMemoryLimit(-1), plenty) }
