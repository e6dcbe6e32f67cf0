//go:build !linux

package testbed

import (
	"fmt"
	"os"
	"testing"
)

// MainIsolated is Main here: the namespaces that keep Storm's daemons off the network need Linux.
func MainIsolated(m *testing.M) {
	fmt.Fprintln(os.Stderr, "testbed: no namespaces, so Storm will listen on every interface")
	Main(m)
}
