// Package prefetch starts a read from memory without waiting for it.
package prefetch

import "unsafe"

// TwoLines starts loading the two cache lines from address on, which is enough for
// a frame's headers and those of its payload. The address need not be valid.
//
//go:noescape
func TwoLines(address unsafe.Pointer)
