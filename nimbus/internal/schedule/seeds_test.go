package schedule

import (
	"runtime/debug"
	"slices"
)

// seeds returns how many of n random cases to run. The race detector makes them ten times as slow, so it gets a quarter.
func seeds(n int) int {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return n / 4
	}
	return n
}
