package format

import (
	"net/netip"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// A host may keep a count for each of its flows, or deal one count over them. A format that
// does its own counting follows both possibilities, and takes the one with fewer faults.

// firstFlows has the first flow of each identity of each host. If it is nil, flows stay apart.
type firstFlows map[hostIdentity]frame.Flow

type hostIdentity struct {
	host netip.Addr
	id   stream.Identity
}

func (f firstFlows) keyOf(d *pcap.Datagram, id stream.Identity) stream.Key {
	source := hostIdentity{d.Src.Addr(), id}
	flow, known := f[source]
	if !known {
		if flow = (frame.Flow{Src: d.Src, Dst: d.Dst}); f != nil && len(f) <= stream.MaxSubstreams {
			f[source] = flow
		}
	}
	return stream.Key{Flow: flow, ID: id}
}

type reporter interface {
	Report(visit func(stream.Counts, func() (name, note string)))
	Unchecked() uint64
}

func withFewerFaults[R reporter](apart, joined R) R {
	faults := func(r R) float64 {
		sum := float64(r.Unchecked())
		r.Report(func(c stream.Counts, _ func() (string, string)) {
			sum += float64(c.Missing) + float64(c.Duplicated) + float64(c.Reordered)
		})
		return sum
	}
	if faults(joined) < faults(apart) {
		return joined
	}
	return apart
}
