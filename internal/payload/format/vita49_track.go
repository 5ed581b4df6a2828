package format

import "github.com/udpreplay/udpreplay/internal/payload/check"

// A vitaTrack is what a plan needs of a stream's packets, beside their counts.
type vitaTrack struct {
	first, last vitaHeader   // by count
	low, high   int64        // their positions
	counts      bool         // false while the count has never changed
	stride      float64      // the least ticks that one count was seen to take
	contexts    []vitaHeader // at its ends, unless it is data
}

// follow is called after the substream has taken the packet.
func (t *vitaTrack) follow(rule vita49, f *check.Substream, h *vitaHeader) {
	t.counts = t.counts || h.count != t.last.count
	if !h.isData() {
		t.contexts = noteContext(t.contexts, h)
	}
	if f.Low < t.low {
		t.first, t.low = *h, f.Low
	}
	if f.High > t.high {
		if ticks, timed := rule.between(&t.last, h); timed {
			t.learnStride(ticks / float64(f.High-t.high))
		}
		t.last, t.high = *h, f.High
	}
}

func (t *vitaTrack) learnStride(ticks float64) {
	if ticks > 0 && (t.stride == 0 || ticks < 0.9*t.stride) {
		t.stride = ticks
	}
}

// joinTracks makes one of those of a source's substreams.
func joinTracks(tracks []vitaTrack, s *check.Series) vitaTrack {
	lowest, highest := s.EndSubstreams()
	joined := vitaTrack{first: tracks[lowest.Index].first, last: tracks[highest.Index].last}
	for _, f := range s.Substreams {
		t := &tracks[f.Index]
		joined.counts = joined.counts || t.counts || t.first.count != joined.first.count
		joined.contexts = append(joined.contexts, t.contexts...)
		joined.learnStride(t.stride)
	}
	return joined
}
