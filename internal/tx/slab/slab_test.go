package slab

import (
	"bytes"
	"errors"
	"testing"
	"unsafe"
)

func newSlab(t *testing.T, layout Layout) (*Store, *Slab) {
	store, err := NewStore(2*HugePage, layout)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	slab, err := store.Grow(HugePage)
	if err != nil {
		t.Fatal(err)
	}
	return store, slab
}

func payload(i int) []byte { return bytes.Repeat([]byte{byte(i) | 1}, i*i%9000) }

func TestFullSlabKeepsEveryPartApart(t *testing.T) {
	_, slab := newSlab(t, Layout{Opaque: 16, MinFrame: 60, Boundary: 4096})
	for round := range 2 { // the second finds the first's bytes there
		slab.Reset()
		for p := slab.Append(42, payload(round)); p != nil; p = slab.Append(42, payload(slab.Len()+round)) {
			copy(p.Front(), bytes.Repeat([]byte{0xee}, 42))
			*(*[2]int)(p.Opaque()) = [2]int{slab.Len() - 1, -1}
		}
		if slab.Free() > 9042+4096 {
			t.Fatalf("full with %d bytes free", slab.Free())
		}
		for i := range slab.Len() {
			p := slab.At(i)
			want := append(bytes.Repeat([]byte{0xee}, 42), payload(i+round)...)
			want = append(want, make([]byte, max(60-len(want), 0))...)
			if !bytes.Equal(p.Front(), want) || !bytes.Equal(p.Head(), payload(i+round)) || *(*[2]int)(p.Opaque()) != [2]int{i, -1} {
				t.Fatalf("packet %d is damaged", i)
			}
			offset := int(uintptr(unsafe.Pointer(&p.Front()[0])) % 4096)
			if offset+42 > 4096 || len(want) <= 4096 && offset+len(want) > 4096 {
				t.Fatalf("frame of %d bytes at offset %d of a page", len(want), offset)
			}
		}
	}
}

func TestBarePayloadsTouch(t *testing.T) {
	_, slab := newSlab(t, Layout{})
	for _, text := range []string{"ab", "", "cde"} {
		slab.Append(0, []byte(text))
	}
	batch := make([]*Packet, 2)
	slab.Refer(batch, 1)
	if string(slab.Frames()) != "abcde" || batch[0].Size != 0 || string(batch[1].Head()) != "cde" {
		t.Fatalf("frames are %q", slab.Frames())
	}
}

func TestStoreIsOneRangeAndEnds(t *testing.T) {
	store, _ := newSlab(t, Layout{})
	second, err := store.Grow(HugePage)
	if err != nil || &second.Memory()[0] != &store.Memory()[HugePage] {
		t.Fatalf("the second slab does not follow the first: %v", err)
	}
	if _, err := store.Grow(HugePage); !errors.Is(err, ErrFull) {
		t.Fatalf("a third slab gave %v", err)
	}
	if err := errors.Join(store.Close(), store.Close()); err != nil {
		t.Fatal(err)
	}
}

func TestPrefetchReadsOnlyThePayloadOnceALine(t *testing.T) {
	_, slab := newSlab(t, Layout{})
	for size, lines := range map[int]byte{0: 0, 1: 1, 64: 1, 65: 2, 8192: 128, 65507: 141} {
		p := slab.Append(42, bytes.Repeat([]byte{1}, size))
		copy(p.Front(), bytes.Repeat([]byte{0x80}, 42))
		if got := p.Prefetch(); got != lines {
			t.Errorf("%d bytes: it read %d, want %d", size, got, lines)
		}
	}
}

// The kernel's copies touch, so their distance from the payloads grows by each gap.
func TestStaggeredPayloadsKeepNoDistanceForLong(t *testing.T) {
	for _, size := range []int{1400, 5192, 8192, 8264, 65507} {
		_, slab := newSlab(t, Layout{Staggered: true})
		payload, atDistance := make([]byte, size), map[int]int{}
		for p := slab.Append(0, payload); p != nil; p = slab.Append(0, payload) {
			atDistance[(len(slab.Frames())-slab.Len()*size)%4096/256]++
		}
		for distance, packets := range atDistance {
			if packets > slab.Len()/6 {
				t.Errorf("%d of %d payloads of %d bytes lie at about %d", packets, slab.Len(), size, 256*distance)
			}
		}
	}
}
