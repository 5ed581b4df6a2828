package feed

import (
	"context"
	"errors"
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
	"github.com/udpreplay/udpreplay/pcap"
)

// spooled is what a spool keeps beside each payload, in its opaque bytes.
type spooled struct {
	seconds     int64
	nanoseconds int32
	flow        uint32 // an index of spool.flows
}

// A spool lets a pipe be read a second time. That reading gives the memory back
// as it goes, so that what it fills can take its place.
type spool struct {
	pipe   Source
	budget int64 // bytes

	store  *slab.Store
	flows  []frame.Flow
	report pcap.Report
}

func pipeTooLarge(budget int64) error {
	return fmt.Errorf("advancing counters needs the whole capture first, and this pipe needs more than %s: raise --memory, or save it to a file", units.Size(budget))
}

// ReadsOnce is true once the first reading is over.
func (s *spool) ReadsOnce() bool { return s.store != nil }

func (s *spool) Read(ctx context.Context, yield func(*pcap.Datagram) error) (_ pcap.Report, err error) {
	if s.store == nil {
		s.report, err = s.fill(ctx, yield)
		return s.report, err
	}
	var d pcap.Datagram
	for _, filled := range s.store.Slabs() {
		for i := range filled.Len() {
			p := filled.At(i)
			kept := (*spooled)(p.Opaque())
			flow := s.flows[kept.flow]
			d = pcap.Datagram{Time: time.Unix(kept.seconds, int64(kept.nanoseconds)), Src: flow.Src, Dst: flow.Dst, Payload: p.Payload()}
			if err := yield(&d); err != nil {
				return s.report, err
			}
		}
		_ = unix.Madvise(filled.Memory(), unix.MADV_DONTNEED) // else it goes at Close
	}
	return s.report, nil
}

func (s *spool) fill(ctx context.Context, yield func(*pcap.Datagram) error) (_ pcap.Report, err error) {
	size := slab.SizeFor(s.budget)
	if s.store, err = slab.NewStore(int(s.budget), slab.Layout{Opaque: int(unsafe.Sizeof(spooled{}))}); err != nil {
		return pcap.Report{}, err
	}
	current, err := s.store.Grow(size)
	if err != nil {
		return pcap.Report{}, err
	}
	numbers := map[frame.Flow]uint32{}
	return s.pipe.Read(ctx, func(d *pcap.Datagram) error {
		p := current.Append(0, d.Payload)
		if p == nil {
			if current, err = s.store.Grow(size); errors.Is(err, slab.ErrFull) {
				return pipeTooLarge(s.budget)
			} else if err != nil {
				return err
			}
			p = current.Append(0, d.Payload)
		}
		key := frame.Flow{Src: d.Src, Dst: d.Dst}
		number, known := numbers[key]
		if !known {
			number = uint32(len(s.flows))
			numbers[key], s.flows = number, append(s.flows, key)
		}
		*(*spooled)(p.Opaque()) = spooled{d.Time.Unix(), int32(d.Time.Nanosecond()), number}
		return yield(d)
	})
}
