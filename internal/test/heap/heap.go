// Package heap measures and limits memory in tests. Both concern the whole process, so such tests must not be parallel.
package heap

import (
	"runtime"
	"runtime/debug"
	"testing"
)

// Allocated returns the bytes that are allocated while f runs, whether they are kept or not.
func Allocated(f func()) int64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int64(after.TotalAlloc - before.TotalAlloc)
}

// Limit sets Go's memory limit until the test ends, as GOMEMLIMIT does.
func Limit(t testing.TB, bytes int64) {
	before := debug.SetMemoryLimit(bytes)
	t.Cleanup(func() { debug.SetMemoryLimit(before) })
}
