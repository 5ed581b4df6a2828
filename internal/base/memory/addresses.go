package memory

import (
	"math"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/base/clib"
)

// addressLimit is that of `ulimit -v`, in bytes.
func addressLimit() (bytes int64, limited bool) {
	var limit unix.Rlimit
	limited = unix.Getrlimit(unix.RLIMIT_AS, &limit) == nil && limit.Cur < math.MaxInt64
	return int64(limit.Cur), limited
}

// SaveAddresses makes new threads share the C library's heaps, if addresses are limited.
// Otherwise glibc reserves 64 MiB for each, until no room is left for their stacks.
func SaveAddresses() {
	if _, limited := addressLimit(); !limited {
		return
	}
	if libc, err := clib.Open("libc.so.6"); err == nil && libc.Function("mallopt") != 0 {
		arenaMax := -8 // M_ARENA_MAX
		clib.Call(libc.Function("mallopt"), []uintptr{uintptr(arenaMax), 1})
	}
}

// SpareAddresses is how many bytes the process may still map, beyond what it needs to
// start that many threads of its own. It is negative if even they do not fit.
func SpareAddresses(threads int) int64 {
	limit, limited := addressLimit()
	if !limited {
		return math.MaxInt64
	}
	SaveAddresses()
	const goHeap, perThread = 128 << 20, 1 << 20
	stack := int64(8 << 20)
	if size := (unix.Rlimit{}); unix.Getrlimit(unix.RLIMIT_STACK, &size) == nil && size.Cur < math.MaxInt32 {
		stack = int64(size.Cur)
	}
	mappedKiB, _ := field(os.DirFS("/"), "proc/self/status", "VmSize:")
	// Go's runtime needs up to one thread for each processor too, and a few more.
	return limit - mappedKiB<<10 - goHeap - int64(threads+runtime.GOMAXPROCS(0)+4)*(stack+perThread)
}
