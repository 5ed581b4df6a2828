package socket

import (
	"bytes"
	"math/rand/v2"
	"net"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/packet/mmsg"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// A rig is a sender with a real socket and receiver, and a kernel that may refuse.
type rig struct {
	*sender
	t        *testing.T
	receiver *net.UDPConn
	slab     *slab.Slab
	notices  string
}

func newRig(t *testing.T) *rig { return newRigThat(t, false) }

func newRigThat(t *testing.T, splices bool) *rig {
	r := &rig{t: t}
	var err error
	r.receiver, err = net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	testenv.Must(t, err)
	store, err := slab.NewStore(slab.HugePage, slab.Layout{})
	testenv.Must(t, err)
	r.slab, err = store.Grow(slab.HugePage)
	testenv.Must(t, err)
	paths := new(send.Paths)
	_, _ = paths.Add(send.Path{Flow: frame.Flow{Dst: r.receiver.LocalAddr().(*net.UDPAddr).AddrPort()}})
	options := Options{Paths: paths, Threads: 1, Notify: func(n string) { r.notices += n }}
	if splices {
		options.Constant = r.slab.Memory()[:slab.HugePage/2]
	}
	backend, err := Open(options)
	testenv.Must(t, err)
	r.sender = backend.senders[0]
	t.Cleanup(func() { _, _, _ = backend.Close(), store.Close(), r.receiver.Close() })
	if splices {
		needSplicer(t, r.sender)
	}
	return r
}

// refuse makes the kernel fail at the first message for which refusal gives an errno.
func (r *rig) refuse(refusal func(segments, size int) unix.Errno) {
	r.sendmmsg = func(fd int, headers []mmsg.Header) (int, unix.Errno) {
		for i := range headers {
			size := 0
			for _, vector := range unsafe.Slice(headers[i].Iov, headers[i].Iovlen) {
				size += int(vector.Len)
			}
			if r.messages[i].packets > 1 {
				size = int(r.messages[i].segment)
			}
			if errno := refusal(r.messages[i].packets, size); errno != 0 && i == 0 {
				return -1, errno
			} else if errno != 0 {
				return sendmmsg(fd, headers[:i])
			}
		}
		return sendmmsg(fd, headers)
	}
}

func (r *rig) batch(headroom int, sizes []int) []*slab.Packet {
	r.slab.Reset()
	var batch []*slab.Packet
	for i, size := range sizes {
		batch = append(batch, r.slab.Append(headroom, bytes.Repeat([]byte{byte(i)}, size)))
	}
	return batch
}

// deliver sends payloads of these sizes, and checks that exactly they arrive, in order.
func (r *rig) deliver(headroom int, sizes []int) {
	r.t.Helper()
	batch, before := r.batch(headroom, sizes), r.Completed()
	for rest := batch; len(rest) > 0; {
		n, err := r.Send(rest)
		testenv.Must(r.t, err)
		rest = rest[n:]
	}
	want, buffer := send.Totals{Packets: uint64(len(sizes))}, make([]byte, 1<<16)
	for i, p := range batch {
		testenv.Must(r.t, r.receiver.SetReadDeadline(time.Now().Add(time.Minute)))
		if n, err := r.receiver.Read(buffer); err != nil || !bytes.Equal(buffer[:n], p.Head()) {
			r.t.Fatalf("datagram %d of %v has %d bytes: %v", i, sizes, n, err)
		}
		want.Bytes += uint64(p.Size)
	}
	if got := r.Completed().Minus(before); got != want {
		r.t.Fatalf("counted %+v, want %+v", got, want)
	}
}

func repeat(size, count int) (sizes []int) {
	for range count {
		sizes = append(sizes, size)
	}
	return sizes
}

func TestAnySizesSurviveAnyPassingFailures(t *testing.T) {
	r, random := newRig(t), rand.New(rand.NewPCG(1, 1))
	r.refuse(func(int, int) unix.Errno {
		return []unix.Errno{unix.EINTR, unix.ENOBUFS, unix.EAGAIN, 0, 0, 0}[random.IntN(6)]
	})
	for round := range 200 {
		var sizes []int
		for range 6 {
			sizes = append(sizes, repeat([]int{0, 1, 100, 101, 1400}[random.IntN(5)], 1+random.IntN(8))...)
		}
		r.deliver(round%2*42, sizes)
	}
	r.deliver(0, []int{65507, 32753, 32753})
	if r.notices != "" {
		t.Errorf("it said %q", r.notices)
	}
}

func TestGSOIsGivenUpOnlyAsFarAsNeeded(t *testing.T) {
	for name, c := range map[string]struct {
		refuses              func(segments, size int) bool
		errno                unix.Errno
		segments, largestGSO int
		notice               string
	}{
		"old kernel": {func(segments, _ int) bool { return segments > 64 }, unix.EINVAL, 64, maxGSOBytes / 2, ""},
		"over the MTU": {func(segments, size int) bool { return segments > 1 && size > 1472 }, unix.EMSGSIZE, 128, 1999,
			"2000 bytes and more"},
		"no offload": {func(segments, _ int) bool { return segments > 1 }, unix.EIO, 128, 0, "GSO is off: the route refuses it"},
	} {
		r := newRig(t)
		r.refuse(func(segments, size int) unix.Errno {
			if c.refuses(segments, size) {
				return c.errno
			}
			return 0
		})
		r.deliver(0, repeat(10, 130))
		r.deliver(0, repeat(2000, 10))
		if r.segments != c.segments || r.largestGSO != c.largestGSO || !strings.Contains(r.notices, c.notice) {
			t.Errorf("%s: %d segments of up to %d bytes, and it said %q", name, r.segments, r.largestGSO, r.notices)
		}
	}
}

func TestLastingFailureIsAnError(t *testing.T) {
	for errno, text := range map[unix.Errno]string{unix.EPERM: "firewall", unix.ENETUNREACH: "unreachable",
		unix.ENOBUFS: "taken nothing for 5s"} {
		r, now := newRig(t), time.Unix(0, 0)
		r.watchdog.Now = func() time.Time { now = now.Add(time.Second); return now }
		r.refuse(func(int, int) unix.Errno { return errno })
		var err error
		for tries := 0; err == nil && tries < 20; tries++ {
			_, err = r.Send(r.batch(0, repeat(10, 5)))
		}
		if err == nil || !strings.Contains(err.Error(), text) || r.Completed().Packets != 0 || r.notices != "" {
			t.Errorf("%v gives %v, and it said %q", errno, err, r.notices)
		}
	}
}
