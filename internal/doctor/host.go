package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/base/memory"
	"github.com/udpreplay/udpreplay/internal/base/thread"
	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/route"
	receiver "github.com/udpreplay/udpreplay/internal/rx/recv/socket"
	"github.com/udpreplay/udpreplay/internal/tx/send/socket"
	"github.com/udpreplay/udpreplay/internal/tx/send/xdp"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

const (
	// liftMemlock also raises the hard limit, which `ulimit -l` cannot.
	liftMemlock   = "sudo prlimit --memlock=unlimited --pid $$  # for this shell"
	allowRealtime = "sudo prlimit --rtprio=1 --pid $$  # for this shell"
	// ampleSendBuffer holds about a millisecond at 100 Gb/s.
	ampleSendBuffer = 16 << 20
)

func grantNetRaw() string {
	program, _ := os.Executable()
	return "sudo setcap cap_net_raw+ep " + quote(cmp.Or(program, os.Args[0]))
}

func capable(capability uint) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}

// inUserNamespace reports whether capabilities reach less far than the host.
func inUserNamespace() bool {
	users := strings.Fields(readText("/proc/self/uid_map"))
	return len(users) > 0 && !slices.Equal(users, []string{"0", "0", "4294967295"})
}

func (r *Report) examineProcess() {
	const section = "This process"
	r.NetRaw = capable(unix.CAP_NET_RAW)
	switch raw := r.topic(section, "CAP_NET_RAW"); {
	case !r.NetRaw:
		raw.addf(Warn, grantNetRaw(), "missing: --ibv and --mode xdp need it")
	case inUserNamespace():
		raw.addf(Note, "", "held only in a user namespace, which a card may not accept")
	default:
		raw.okf("held")
	}

	if priority := r.topic(section, "real-time priority"); thread.CheckRealtime(1, nil) == nil {
		r.Realtime = true
		priority.okf("allowed, as --realtime")
	} else {
		priority.addf(Note, allowRealtime, "not allowed: --realtime needs it, for more even gaps on a busy host")
	}

	r.MemoryBytes = memory.Available()
	r.topic(section, "memory").okf("%s available", units.Size(r.MemoryBytes))

	var limit unix.Rlimit
	switch lock, err := r.topic(section, "memlock limit"), unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); {
	case err != nil:
		lock.addf(Warn, "", "unknown: %v", err)
	case limit.Cur > math.MaxInt64:
		lock.okf("unlimited")
	case capable(unix.CAP_IPC_LOCK) && !inUserNamespace():
		lock.okf("lifted by CAP_IPC_LOCK")
	default:
		r.MemlockBytes = new(int64(limit.Cur))
		if size := units.Size(*r.MemlockBytes); *r.MemlockBytes >= r.MemoryBytes {
			lock.okf("%s", size)
		} else {
			lock.addf(Warn, liftMemlock, "%s: verbs and AF_XDP can pin no more packets than that", size)
		}
	}
}

func (r *Report) examineKernel(via *route.Interface) {
	const section = "Kernel"
	r.examineHugePages(r.topic(section, "huge pages"))

	r.SendBufferBytes = largestBuffer(unix.SO_SNDBUFFORCE, unix.SO_SNDBUF)
	r.topic(section, "send buffer").buffer(r.SendBufferBytes, ampleSendBuffer, "wmem_max", Note, "--buffer-size is cut to that")
	r.ReceiveBufferBytes = largestBuffer(unix.SO_RCVBUFFORCE, unix.SO_RCVBUF)
	r.topic(section, "receive buffer").buffer(r.ReceiveBufferBytes,
		receiver.DefaultBuffer, "rmem_max", Warn, "recv may drop packets when it stalls")

	var queue, on string
	if via != nil {
		queue, on = route.Shaper(via)
	}
	switch gso := r.topic(section, "UDP GSO"); {
	case !socket.HaveGSO():
		gso.addf(Warn, "", "missing: it came with Linux 4.18")
	case queue != "":
		gso.addf(Warn, "sudo tc qdisc del dev "+quote(on)+" root", "off on %s, whose %s queue could drop packets unnoticed", on, queue)
	default:
		r.GSO = true
		gso.okf("available")
	}

	r.Splice = r.GSO && socket.HaveSplice()
	if r.Splice {
		r.topic(section, "splicing").okf("available")
	} else {
		r.topic(section, "splicing").addf(Note, "",
			"off: it needs GSO and Linux 6.5, and without it sockets send large packets more slowly")
	}

	switch sockets, err := r.topic(section, "AF_XDP"), xdp.Probe(); {
	case err == nil:
		r.XDP = true
		sockets.okf("available, as --mode xdp")
	case errors.Is(err, unix.EPERM):
		sockets.addf(Warn, grantNetRaw(), "not permitted without CAP_NET_RAW")
	default:
		sockets.addf(Note, "", "%v", err)
	}
}

func (r *Report) examineHugePages(pages topic) {
	const setting = "/sys/kernel/mm/transparent_hugepage/enabled" // such as "always [madvise] never"
	_, chosen, _ := strings.Cut(readText(setting), "[")
	chosen, _, _ = strings.Cut(chosen, "]")
	r.HugePages, r.TransparentHugePages = slab.HugePagesAvailable(slab.DefaultSize), cmp.Or(chosen, "never")
	// A kernel without them lacks only their own folder.
	if chosen == "" && (!exists("/sys/kernel/mm") || exists(filepath.Dir(setting))) {
		r.TransparentHugePages = "unknown"
	}
	switch {
	case r.HugePages:
		pages.okf("reserved ones are free")
	case r.TransparentHugePages == "unknown":
		pages.addf(Note, "", "too few are reserved, and /sys does not show whether transparent ones are on")
	case r.TransparentHugePages != "never":
		pages.okf("transparent ones (%s)", chosen)
	default:
		pages.addf(Warn, fmt.Sprintf("sudo sysctl -w vm.nr_hugepages=%d  # 1 GiB; cover your capture", 1<<30/slab.HugePage),
			"none: too few are reserved, and transparent ones are off")
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// largestBuffer asks a socket for all that it can have. With CAP_NET_ADMIN,
// that is more than the sysctl says.
func largestBuffer(forced, plain int) int {
	const most = 1 << 30
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, forced, most) != nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, plain, most) // what was granted is read back
	}
	doubled, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, plain)
	return doubled / 2
}

func (t topic) buffer(largest, wanted int, sysctl string, status Status, consequence string) {
	size := units.Size(int64(largest) + int64(largest)&1) // the kernel stops one byte short of 1 GiB
	if largest >= wanted {
		t.okf("up to %s", size)
		return
	}
	t.addf(status, fmt.Sprintf("sudo sysctl -w net.core.%s=%d", sysctl, wanted), "up to %s: %s", size, consequence)
}
