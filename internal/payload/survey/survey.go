// Package survey measures a capture in one pass and in bounded memory: its
// flows, their sizes and rates, and the rate over time.
package survey

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
	"github.com/udpreplay/udpreplay/pcap"
)

// MaxFlows is how many flows are told apart. Later ones are summed together.
const MaxFlows = 10_000

// A Survey takes datagrams in the order of the capture. Its zero value is ready.
type Survey struct {
	total, others tally
	flows         map[frame.Flow]*tally
	lastKey       frame.Flow
	lastFlow      *tally // spares most packets the map

	mtu     int
	headers uint64 // bytes, if each datagram were a frame

	origin           time.Time     // of the first datagram that has a time
	previous         time.Duration // these three are from origin
	earliest, latest time.Duration
	longestGap       time.Duration
	backward         uint64
	timeline         timeline
}

// A Rate counts payload only.
type Rate struct{ PPS, Mbps float64 }

// Traffic describes some datagrams. Its rates are 0 if no time passed.
type Traffic struct {
	Packets, Bytes   uint64
	MinSize, MaxSize int
	// Mean is over the whole capture, so that the flows add up to the total.
	// Peak is over the busiest Result.PeakWindow.
	Mean, Peak Rate
}

// A Flow is the traffic from one address and port to another.
type Flow struct {
	frame.Flow
	Traffic
}

// A Result is what a Survey found.
type Result struct {
	Traffic
	Flows  []Flow  // the most bytes first
	Others Traffic // of the flows beyond MaxFlows

	Start                            time.Time // zero if no datagram has a time
	Duration, LongestGap, PeakWindow time.Duration
	Untimed, Backward                uint64 // datagrams with no time, and with one before the last

	Timeline []Rate // for each Step from Start on
	Step     time.Duration

	MTU                       int    // that the largest datagram needs, unfragmented
	SocketMemory, VerbsMemory uint64 // bytes, to hold it all for a replay
}

// Add takes the next datagram.
func (s *Survey) Add(d *pcap.Datagram) {
	size, flow, overhead := len(d.Payload), s.flow(frame.Flow{Src: d.Src, Dst: d.Dst}), frame.IPOverhead(d.Dst.Addr())
	s.mtu = max(s.mtu, overhead+size)
	s.headers += uint64(frame.EthernetHeader + overhead)
	s.total.add(size)
	flow.add(size)
	if d.Time.IsZero() {
		return
	}
	if s.origin.IsZero() {
		s.origin = d.Time
	}
	at := time.Duration(d.Time.UnixNano() - s.origin.UnixNano())
	if at < s.previous {
		s.backward++
	}
	s.longestGap = max(s.longestGap, at-s.previous)
	s.previous, s.earliest, s.latest = at, min(s.earliest, at), max(s.latest, at)
	s.total.addTimed(at, size)
	flow.addTimed(at, size)
	s.timeline.add(at, size)
}

func (s *Survey) flow(key frame.Flow) *tally {
	if s.lastFlow != nil && key == s.lastKey {
		return s.lastFlow
	}
	flow := s.flows[key]
	if flow == nil && len(s.flows) == MaxFlows {
		flow = &s.others
	} else if flow == nil {
		if s.flows == nil {
			s.flows = map[frame.Flow]*tally{}
		}
		flow = new(tally)
		s.flows[key] = flow
	}
	s.lastKey, s.lastFlow = key, flow
	return flow
}

// Result sums up what has been added. If the payloads' counters show how many seconds the
// traffic stands for, counted says so, and else it is 0.
func (s *Survey) Result(counted float64) Result {
	all, timed := s.total.all, s.total.timed.packets
	r := Result{
		Duration: s.latest - s.earliest, LongestGap: s.longestGap, Untimed: all.packets - timed, Backward: s.backward,
		MTU:          s.mtu,
		SocketMemory: slab.Footprint(all.packets, all.bytes, 0),
		VerbsMemory:  slab.Footprint(all.packets, all.bytes+s.headers, ibv.SendRequestBytes),
	}
	if timed > 0 {
		r.Start = s.origin.Add(s.earliest)
	}
	// The last datagram takes its time too, or n of them would have n-1 gaps.
	seconds, window := math.Inf(1), noWindow
	if r.Duration > 0 {
		meanGap := r.Duration / time.Duration(timed-1)
		seconds = r.Duration.Seconds() * float64(timed) / float64(timed-1)
		// Traffic in bursts has a silence after the last one too.
		if timed == all.packets && counted > r.Duration.Seconds()/2 && counted <= (r.Duration+2*r.LongestGap).Seconds() {
			seconds = counted
		}
		window = chooseWindow(r.Duration, meanGap)
		if window != noWindow {
			r.PeakWindow = windows[window]
		}
		r.Timeline, r.Step = s.timeline.rates(s.latest, meanGap, r.PeakWindow)
	}
	r.Traffic, r.Others = s.total.traffic(seconds, window), s.others.traffic(seconds, window)
	if window != noWindow {
		last := len(r.Timeline) - 1 // this step may be too short to tell a rate
		r.Timeline[last] = Rate{min(r.Timeline[last].PPS, r.Peak.PPS), min(r.Timeline[last].Mbps, r.Peak.Mbps)}
	}
	for key, flow := range s.flows {
		r.Flows = append(r.Flows, Flow{key, flow.traffic(seconds, window)})
	}
	slices.SortFunc(r.Flows, func(a, b Flow) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), a.Dst.Compare(b.Dst), a.Src.Compare(b.Src))
	})
	return r
}
