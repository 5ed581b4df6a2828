package socket

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// dealt makes options for packets of one size, which go to the paths that order names.
func dealt(t *testing.T, size int, order []uint32, destinations ...string) (Options, []*slab.Packet) {
	store, err := slab.NewStore(slab.HugePage, slab.Layout{})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	memory, err := store.Grow(slab.HugePage)
	testenv.Must(t, err)
	var batch []*slab.Packet
	for i, path := range order {
		batch = append(batch, memory.Append(0, bytes.Repeat([]byte{byte(i)}, size)))
		batch[i].Path = path
	}
	paths := new(send.Paths)
	for _, destination := range destinations {
		_, _ = paths.Add(send.Path{Flow: frame.Flow{Dst: netip.MustParseAddrPort(destination)}, MTU: 9000})
	}
	return Options{Paths: paths, Threads: 1, Constant: memory.Memory(), InOrder: []*slab.Slab{memory}, Notify: func(string) {}}, batch
}

func TestOnlyLargeAlternatingPacketsGetASocketEach(t *testing.T) {
	alternating := []uint32{0, 1, 0, 2}
	for name, c := range map[string]struct {
		size   int
		order  []uint32
		change func(*Options)
		want   bool
	}{
		"alternating":   {8264, alternating, nil, true},
		"in runs":       {8264, []uint32{0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2}, nil, false},
		"small":         {1400, alternating, nil, false},
		"fragmented":    {8980, alternating, nil, false},
		"copied":        {8264, alternating, func(o *Options) { o.Constant = nil }, false},
		"regrouped":     {8264, alternating, func(o *Options) { o.InOrder = nil }, false},
		"a sized queue": {8264, alternating, func(o *Options) { o.BufferSize = 1 << 20 }, false},
		"a kept source": {8264, alternating, func(o *Options) { o.Paths.At(1).Source = 1 }, false},
	} {
		options, _ := dealt(t, c.size, c.order, "127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3")
		if c.change != nil {
			c.change(&options)
		}
		if got := options.gainsBySocketPerPath(); got != c.want {
			t.Errorf("%s: %v, want %v", name, got, c.want)
		}
	}
}

func TestASocketForEachDestinationActsLikeOne(t *testing.T) {
	if !testenv.Isolate(t) { // so that port 3 is closed
		return
	}
	sinks := []*testenv.Sink{testenv.Listen(t, "127.0.0.1:1"), testenv.Listen(t, "127.0.0.1:2")}
	options, batch := dealt(t, 8264, slices.Repeat([]uint32{0, 1, 2, 0}, 4), "127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3")
	notices := ""
	options.Notify = func(n string) { notices += n }
	for _, path := range []uint32{1, 2} {
		batch[12+path] = options.InOrder[0].Append(0, []byte("too small to splice"))
		batch[12+path].Path = path
	}
	backend, err := Open(options)
	testenv.Must(t, err)
	defer backend.Close()
	s := backend.senders[0]
	needSplicer(t, s)
	for _, rest := range [][]*slab.Packet{batch[:12], batch[12:]} {
		for len(rest) > 0 {
			n, err := s.Send(rest)
			testenv.Must(t, err)
			rest = rest[n:]
		}
		if s.splicer == nil || !strings.Contains(notices, "nothing listens") {
			t.Errorf("it said %q", notices)
		}
	}

	sources := map[netip.AddrPort]bool{}
	for path, sink := range sinks {
		want := slices.DeleteFunc(slices.Clone(batch), func(p *slab.Packet) bool { return int(p.Path) != path })
		for i, got := range sink.Take(len(want)) {
			sources[got.Src] = true
			if !bytes.Equal(got.Payload, want[i].Head()) {
				t.Errorf("datagram %d of path %d is wrong", i, path)
			}
		}
	}
	if len(s.sockets) != 3 || len(sources) != 1 {
		t.Errorf("%d sockets sent from %v", len(s.sockets), sources)
	}
	if unheard := testenv.UnheardDatagrams(t); unheard != 4 || s.Completed().Packets != 16 {
		t.Errorf("%d reached the closed port, and it counted %+v", unheard, s.Completed())
	}
}

func TestFewFilesMeanFewerSockets(t *testing.T) {
	if !testenv.Isolate(t) { // so that the limit is this test's own
		return
	}
	var destinations []string
	var order []uint32
	for i := range uint32(maxConnected) {
		destinations, order = append(destinations, fmt.Sprint("127.0.0.1:", 1+i)), append(order, i)
	}
	options, _ := dealt(t, 8264, order, destinations...)
	testenv.Must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1024, Max: 1024}))
	for threads, want := range map[int]int{4: maxConnected, 16: 1, 256: 1} {
		options.Threads = threads
		backend, err := Open(options)
		testenv.Must(t, err)
		s := backend.senders[0]
		if threads < 256 {
			needSplicer(t, s)
		}
		if len(s.sockets) != want {
			t.Errorf("each of %d threads has %d sockets, want %d", threads, len(s.sockets), want)
		}
		testenv.Must(t, backend.Close())
	}
}
