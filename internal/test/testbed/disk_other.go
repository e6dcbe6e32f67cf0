//go:build !linux

package testbed

import "testing"

// Disk needs Linux's namespaces.
type Disk struct{ Dir string }

// NewDisk returns nil here.
func NewDisk(testing.TB, int) *Disk { return nil }

// SetReadOnly is never reached here.
func (*Disk) SetReadOnly(bool) {}
