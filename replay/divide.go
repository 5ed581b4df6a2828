package replay

import (
	"fmt"

	"github.com/udpreplay/udpreplay/internal/tx/engine"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
)

// A Division says how threads share the packets of a run.
type Division int

// The divisions.
const (
	// DivideWhole keeps each flow on one thread if there are enough flows, or else each source
	// of a known format, or else each SPEAD heap. What stays on one thread stays in order.
	DivideWhole Division = iota
	// DivideFlows never divides a flow, and leaves threads idle if there are too few.
	DivideFlows
	// DividePackets gives each thread 64 packets in turn, and keeps no order.
	DividePackets
)

var unitNames = map[engine.Unit]string{engine.Flows: "flow", engine.Sources: "source", engine.Heaps: "heap", engine.Packets: "packet"}

// divide picks the largest units that give every shard and thread some work.
func (p *Player) divide(shard Shard) engine.Division {
	f := p.feed
	d := engine.Division{Shard: shard.Index, Shards: max(shard.Count, 1), ShardsBy: engine.Packets}
	switch {
	case shard.ByFlow:
		d.ShardsBy = engine.Flows
	case !p.config.WholeSources:
	case f.Kind.KnowsTotals() && f.Sources >= d.Shards:
		d.ShardsBy = engine.Sources
	case f.Heaps > 0 || !f.Kind.KnowsTotals():
		d.ShardsBy = engine.Heaps
	}
	units := map[Division][]engine.Unit{
		DivideWhole: {engine.Flows, engine.Sources, engine.Heaps}, DivideFlows: {engine.Flows}, DividePackets: {engine.Packets},
	}
	for _, unit := range units[p.config.ThreadsBy] {
		tried := d
		tried.ThreadsBy = unit
		tried.Threads = min(p.config.Threads, unitsInShard(f, tried))
		if tried.Threads > d.Threads {
			d = tried
		}
	}
	if shard.ByFlow && f.Kind.KnowsTotals() && shard.Index >= f.Flows {
		d.Threads = 0
	} else {
		d.Threads = max(d.Threads, 1)
	}
	return d
}

// unitsInShard is how many of the threads' units a shard has.
func unitsInShard(f *feed.Feed, d engine.Division) int {
	count := f.Flows
	switch {
	case d.ThreadsBy == engine.Packets, d.ThreadsBy == engine.Heaps && f.Heaps > 0, !f.Kind.KnowsTotals(): // more may turn up
		return MaxThreads
	case d.ThreadsBy == engine.Heaps:
		return 0
	case d.ThreadsBy == engine.Sources:
		count = f.Sources
	}
	stride := d.Stride()
	return (count - d.Shard%stride + stride - 1) / stride
}

// describeDivision ends the description of a run.
func (p *Player) describeDivision(d engine.Division) (text string) {
	if d.Shards > 1 {
		text = fmt.Sprintf(", as shard %d of %d, by %s", d.Shard, d.Shards, unitNames[d.ShardsBy])
	}
	switch asked := p.config.Threads; {
	case d.Threads < asked && asked > 1:
		text += fmt.Sprintf(", on %d of %d threads, since each needs a %s of its own "+
			"(--threads %[2]d,by=packet uses all, and keeps no order)",
			d.Threads, asked, unitNames[d.ThreadsBy])
	case d.Threads > 1 && d.ThreadsBy == engine.Packets:
		text += fmt.Sprintf(", on %d threads, in no order", d.Threads)
	case d.Threads > 1:
		text += fmt.Sprintf(", on %d threads, with each %s in order", d.Threads, unitNames[d.ThreadsBy])
	}
	return text
}
