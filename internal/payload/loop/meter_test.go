package loop

import (
	"math"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// oneByte is a format whose payload is its count.
type oneByte struct {
	stream.Format
	ordinal bool
}

func (oneByte) Numbering() stream.Numbering { return stream.Numbering{} }

func (f oneByte) ReadTime(payload []byte) (stream.Header, bool) {
	return stream.Header{Count: uint64(payload[0]), Bits: 8, Ordinal: f.ordinal}, true
}

// A timedSource sends so many counts, each at its ns.
type timedSource struct {
	counts int
	at     func(count int) int
}

func every(nanoseconds, counts int) timedSource {
	return timedSource{counts, func(count int) int { return count * nanoseconds }}
}

func metered(format stream.Format, sources ...timedSource) *Meter {
	m := NewMeter(format)
	for port, s := range sources {
		for count := range s.counts {
			m.Observe(&pcap.Datagram{Src: netip.AddrPortFrom(netip.IPv4Unspecified(), uint16(port)),
				Time: time.Unix(1, int64(s.at(count))), Payload: []byte{byte(count)}})
		}
	}
	return m
}

func hundredCounts(check.Key, bool) uint64 { return 100 }

func TestSourcesWithAnOutlyingRateAreLeftOutOfTheFit(t *testing.T) {
	for _, c := range []struct {
		other       timedSource
		least, most float64
	}{
		{every(1500, 99), 100_000, 100_000},
		{every(500, 99), 100_000, 100_000},
		{every(1100, 99), 104_000, 106_000},
	} {
		got := math.Round(metered(oneByte{}, c.other, every(1000, 100)).Time(hundredCounts))
		if got < c.least || got > c.most {
			t.Errorf("beside a source of %d ns, 100 counts take %g ns", c.other.at(1), got)
		}
	}
}

func TestOnlyASteadyDriftKeepsSourcesFromSharingAPass(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for name, c := range map[string]struct {
		other   timedSource
		refused bool
	}{
		"another band":    {every(1573, 100), true},
		"a near band":     {every(1022, 200), true},
		"crystals differ": {every(1001, 200), false},
		"a few packets":   {every(1573, 4), false},
		"a stall":         {timedSource{200, func(n int) int { return 1000*n + n/100*50_000 }}, false},
		"it catches up":   {timedSource{200, func(n int) int { return 1000*n + (200-n)*(200-n) }}, false},
		"jitter":          {timedSource{12, func(n int) int { return 1000*n + random.IntN(900) }}, false},
	} {
		_, err := metered(oneByte{}, every(1000, 200), c.other).PassTime(hundredCounts)
		if (err != nil) != c.refused || c.refused && !strings.Contains(err.Error(), "a rule of its own") {
			t.Errorf("%s gives %v", name, err)
		}
	}
}

func TestBurstsOfACounterAreTimedFromStartToStart(t *testing.T) {
	cut := timedSource{42, func(n int) int { return (n+7)/10*1e6 + (n+7)%10*100 }}
	if got := metered(oneByte{ordinal: true}, cut).Time(hundredCounts); math.Abs(got-1e7) > 1 {
		t.Errorf("100 counts take %g ns", got)
	}
}
