package testbed

import (
	"os"
	"testing"
)

// RunsLong reports whether the tests that would take the usual run past its time are to run too.
func RunsLong() bool { return os.Getenv("NIMBO_TEST_LONG") != "" }

// Long skips such a test unless they are.
func Long(t testing.TB) {
	t.Helper()
	if !RunsLong() {
		skip(t, "time (make test-long runs them)")
	}
}
