//go:build noverbs

package clib

// Open always fails.
func Open(string) (Library, error) { return Library{}, ErrNoLoader }

// Loaded finds nothing.
func Loaded(string) (Library, bool) { return Library{}, false }

// Function finds nothing.
func (Library) Function(string) uintptr { return 0 }

// Call cannot be reached.
func Call(uintptr, []uintptr) uintptr { panic("clib: no library can be loaded in this build") }
