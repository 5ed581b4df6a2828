package xdp

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
)

// A veth has no zero-copy mode, so this can show only what such a driver would find.
func TestEachSocketOffersItsOwnSpareChunksForReceiving(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	testenv.NeedXDP(t)
	link, err := route.ByName(testenv.NewLink(t, 0, 1500).Near.Name)
	testenv.Must(t, err)
	size := SpareBytes(2) + chunk
	store, err := slab.NewStore(size, Layout)
	testenv.Must(t, err)
	defer store.Close()
	_, err = store.Grow(size)
	testenv.Must(t, err)
	link.NativeXDP = true
	backend, err := Open(Options{Interface: link, Memory: store.Memory(), LargestFrame: 1514, Threads: 2})
	if errors.Is(err, unix.ENOBUFS) {
		testenv.Missing(t, "a memlock limit of 32 MiB")
	}
	testenv.Must(t, err)
	defer backend.Close()
	offered := map[uint64]bool{}
	for _, s := range backend.senders {
		for _, address := range s.fill.entries[:s.fill.producer.Load()] {
			offered[address] = true
			if address%chunk != 0 || address >= uint64(SpareBytes(2)) {
				t.Fatalf("the chunk at %#x is not a spare one", address)
			}
		}
	}
	if len(offered) != 2*spareChunks {
		t.Errorf("%d different chunks are offered", len(offered))
	}
}
