package socket

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

func needSplicer(t *testing.T, s *sender) {
	if s.splicer == nil {
		testenv.Missing(t, "vmsplice, on Linux 6.5 or later")
	}
}

func TestReleasesThatSplice(t *testing.T) {
	for release, want := range map[string]bool{"5.14.0-503.el9": false, "6.1.0-59-amd64": false, "6.4.16": false, "6.5.0": true,
		"6.12.3": true, "7.0": true, "": false} {
		if releaseHasSplice(release) != want {
			t.Errorf("%q: want %v", release, want)
		}
	}
}

// A payload that is changed after it was sent shows whether it was copied.
func TestOnlyLargeConstantPayloadsAreSpliced(t *testing.T) {
	r := newRigThat(t, true)
	for _, c := range []struct {
		before, headroom int
		sizes            []int
		spliced          bool
	}{
		{0, 0, []int{8264}, true},
		{0, 0, repeat(8264, 7), true},
		{0, 42, repeat(8264, 7), true},
		{0, 0, repeat(1400, 40), true},
		{0, 42, repeat(1400, 40), false},
		{0, 1, []int{8264}, false},
		{0, 0, []int{1400}, false},
		{0, 0, repeat(512, 40), false},
		{slab.HugePage / 2, 0, []int{8264}, false},
	} {
		r.slab.Reset()
		for len(r.slab.Frames()) < c.before {
			r.slab.Append(0, make([]byte, 1<<15))
		}
		var batch []*slab.Packet
		for _, size := range c.sizes {
			batch = append(batch, r.slab.Append(c.headroom, make([]byte, size)))
		}
		n, err := r.Send(batch)
		testenv.Must(t, err)
		batch[0].Head()[1000%c.sizes[0]] = 1
		buffer, changed := make([]byte, 1<<16), false
		for range n {
			testenv.Must(t, r.receiver.SetReadDeadline(time.Now().Add(time.Minute)))
			size, err := r.receiver.Read(buffer)
			testenv.Must(t, err)
			changed = changed || slices.Contains(buffer[:size], 1)
		}
		if changed != c.spliced {
			t.Errorf("%+v: spliced: %v", c, changed)
		}
	}
}

// dropOpenMessage does what the kernel does when a send fails.
func dropOpenMessage(fd int) { _, _, _ = unix.RawSyscall(unix.SYS_WRITE, uintptr(fd), 0, 8) }

func TestSplicedSizesSurviveAFullQueue(t *testing.T) {
	r, random := newRigThat(t, true), rand.New(rand.NewPCG(1, 1))
	r.splicer.splice = func(pipe, to, bytes int) unix.Errno {
		if random.IntN(3) == 0 {
			dropOpenMessage(to)
			return unix.ENOBUFS
		}
		return splice(pipe, to, bytes)
	}
	for round := range 300 {
		var sizes []int
		for bytes := 0; bytes < 80_000; { // which the receiver's buffer holds
			size := []int{0, 1, 4097, 5192, 8263, 8264, 20000}[random.IntN(7)]
			count := 1 + random.IntN(1+30_000/max(size, 10_000))
			sizes, bytes = append(sizes, repeat(size, count)...), bytes+(size+1000)*count
		}
		r.deliver(round%2*42, sizes)
	}
	r.deliver(0, append([]int{1}, repeat(5192, 12)...)) // they would touch 17 pages
	r.deliver(0, append([]int{4000}, repeat(5192, 12)...))
	if r.splicer == nil || r.notices != "" {
		t.Errorf("it said %q", r.notices)
	}
}

func TestRefusedSplicingFallsBackToCopies(t *testing.T) {
	for _, sizes := range [][]int{{8264, 8000, 8264}, repeat(8264, 12), {5000, 6000, 7000}} {
		for _, reachedSocket := range []bool{false, true} {
			for failing := range 2 {
				r, calls := newRigThat(t, true), 0
				r.splicer.splice = func(pipe, to, bytes int) unix.Errno {
					if calls++; calls <= failing {
						return splice(pipe, to, bytes)
					} else if reachedSocket {
						dropOpenMessage(to)
					}
					return unix.EPERM
				}
				r.deliver(0, sizes)
				if calls > failing+2 || !strings.Contains(r.notices, "splicing failed") {
					t.Errorf("%v: %d calls, and it said %q", sizes, calls, r.notices)
				}
			}
		}
	}
}

// The sender is not told of the queue, so it splices, and meets the kernel's own refusals.
func TestSplicingIntoANarrowLink(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	const count = 300
	link := testenv.NewLink(t, 0, 9000)
	testenv.Shape(t, link.Near.Name, "rate 200mbit burst 20k limit 60k")
	store, err := slab.NewStore(2*slab.HugePage, slab.Layout{})
	testenv.Must(t, err)
	defer store.Close()
	memory, err := store.Grow(2 * slab.HugePage)
	testenv.Must(t, err)
	var batch []*slab.Packet
	for i := range count {
		batch = append(batch, memory.Append(0, bytes.Repeat([]byte{byte(i), byte(i >> 8), 7, 9}, 2066)))
		batch[i].Path = uint32(i % 2)
	}
	sinks := []*testenv.Sink{link.Listen(7000), link.Listen(7001)}
	sinks[0].NeedRoom(count * 9000)
	// The first and last meet ENOBUFS, and the second EAGAIN. The last has a socket for each path.
	for _, c := range []struct {
		host   string
		buffer int
	}{{link.Far.IPv4, 200_000}, {link.Far.IPv6, 10_000}, {link.Far.IPv4, 0}} {
		host, paths := c.host, new(send.Paths)
		for port := range uint16(2) {
			_, _ = paths.Add(send.Path{Flow: frame.Flow{Dst: netip.AddrPortFrom(netip.MustParseAddr(host), 7000+port)}})
		}
		backend, err := Open(Options{Paths: paths, Threads: 1, BufferSize: c.buffer, Constant: memory.Memory(),
			InOrder: []*slab.Slab{memory},
			Notify:  func(n string) { t.Error(n) }})
		testenv.Must(t, err)
		s := backend.senders[0]
		needSplicer(t, s)
		for rest := batch; len(rest) > 0; {
			if len(rest) == count-1 {
				sinks[0].Await(1) // until the neighbour has answered, the kernel drops what it cannot hold
			}
			n, err := s.Send(rest[:max(min(len(rest), count-len(rest)), 1)])
			testenv.Must(t, err)
			rest = rest[n:]
		}
		for port, sink := range sinks {
			for i, got := range sink.Take(count / 2) {
				if !bytes.Equal(got.Payload, batch[2*i+port].Head()) {
					t.Fatalf("%s: datagram %d at port %d is wrong", host, i, port)
				}
			}
		}
		if s.Completed().Packets != count || host == link.Far.IPv4 && s.feedback.Retried == 0 {
			t.Errorf("%s: %+v, %+v", host, s.Completed(), s.feedback)
		}
		testenv.Must(t, backend.Close())
	}
}
