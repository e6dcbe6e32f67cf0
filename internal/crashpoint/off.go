//go:build !crashpoints

// Package crashpoint lets tests end the process between two steps of a write. It does nothing unless the binary is
// built with the crashpoints tag.
package crashpoint

// At marks a place where a crash has to be survivable.
func At(string) {}
