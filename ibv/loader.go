//go:build !noverbs

package ibv

import (
	"fmt"

	"github.com/ebitengine/purego"
)

// resolve loads the library and stores the address of each named function.
func resolve(functions map[string]*uintptr) error {
	const step = "load libibverbs"
	handle, err := purego.Dlopen("libibverbs.so.1", purego.RTLD_NOW)
	if err != nil {
		return &Error{step, unsupported(fmt.Sprint("no library: ", err)), "install libibverbs1 and ibverbs-providers, or rdma-core"}
	}
	for name, address := range functions {
		if *address, err = purego.Dlsym(handle, name); err != nil {
			return &Error{step, unsupported("the library lacks " + name), "install rdma-core 32 or later"}
		}
	}
	return nil
}

// invoke calls a C function. It allocates nothing if args is a reused slice,
// and does not keep alive what the arguments point to.
func invoke(function uintptr, args []uintptr) uintptr {
	result, _, _ := purego.SyscallN(function, args...)
	return result
}
