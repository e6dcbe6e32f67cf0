//go:build !linux

package testbed

import "syscall"

// Only Linux can. Elsewhere a test process that crashes leaves its servers behind.
func dieWithParent(*syscall.SysProcAttr) {}
