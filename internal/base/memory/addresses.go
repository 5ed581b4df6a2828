package memory

import (
	"math"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// SpareAddresses is how many bytes the process may still map under `ulimit -v`, once that many threads
// of its own have taken the most that they can. It is negative if even they may not fit.
func SpareAddresses(threads int) int64 {
	var limit, stack unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_AS, &limit) != nil || limit.Cur >= math.MaxInt64 {
		return math.MaxInt64
	}
	if unix.Getrlimit(unix.RLIMIT_STACK, &stack) != nil || stack.Cur >= math.MaxInt64 {
		stack.Cur = 8 << 20
	}
	const threadHeap = 65 << 20 // glibc reserves 64 MiB for each thread, and Go a little
	mappedKiB, _ := field(os.DirFS("/"), "proc/self/status", "VmSize:")
	threads += runtime.GOMAXPROCS(0) + 4 // those of Go's runtime
	return int64(limit.Cur) - mappedKiB<<10 - int64(threads)*(int64(stack.Cur)+threadHeap)
}
