//go:build !noverbs

package clib

import "github.com/ebitengine/purego"

// Open loads a library through the system's loader.
func Open(name string) (Library, error) {
	handle, err := purego.Dlopen(name, purego.RTLD_NOW)
	return Library{handle}, err
}

// Loaded finds a library that is in the process already. It loads nothing.
func Loaded(name string) (Library, bool) {
	const noLoad = 4 // RTLD_NOLOAD
	handle, err := purego.Dlopen(name, purego.RTLD_NOW|noLoad)
	return Library{handle}, err == nil
}

// Function returns the address of a function of the library or of one that it
// depends on, or 0.
func (l Library) Function(name string) uintptr {
	address, _ := purego.Dlsym(l.handle, name)
	return address
}

// Call calls a C function. It allocates nothing if args is a reused slice, and
// does not keep alive what the arguments point to.
func Call(function uintptr, args []uintptr) uintptr {
	result, _, _ := purego.SyscallN(function, args...)
	return result
}
