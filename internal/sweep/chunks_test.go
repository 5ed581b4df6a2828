package sweep

import (
	"context"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/udpreplay/udpreplay/replay"
)

const (
	heapsPerStep, packetsPerHeap = 8, 4
	chunkCapacity                = 20_000 // packets a second
)

// A chunker is a receiver of heaps, which counts a chunk only once two later ones have begun.
type chunker struct {
	stepsPerChunk int
	blind         bool // it does not notice what it loses
	stallsAfter   int  // steps of a run, after which it counts nothing more of that

	open           []int // for each step, its heaps that have arrived
	heaps, missing uint64
	notices        string
}

func (c *chunker) send(_ context.Context, rate float64, length time.Duration) (replay.Stats, error) {
	pps := min(rate, 1e6)
	if rate == 0 {
		pps = 1e6
	}
	steps := int(math.Ceil(pps * length.Seconds() / (heapsPerStep * packetsPerHeap)))
	kept := min(chunkCapacity/pps, 1) * heapsPerStep
	for step := range steps {
		if c.stallsAfter > 0 && step == c.stallsAfter {
			break
		}
		if c.open = append(c.open, int(kept*float64(step+1))-int(kept*float64(step))); len(c.open) > 2*c.stepsPerChunk {
			for _, arrived := range c.open[:c.stepsPerChunk] {
				if c.heaps += uint64(arrived); !c.blind {
					c.missing += uint64(heapsPerStep - arrived)
				}
			}
			c.open = c.open[c.stepsPerChunk:]
		}
	}
	packets := uint64(steps * heapsPerStep * packetsPerHeap)
	took := time.Duration(float64(packets) / pps * 1e9)
	time.Sleep(took)
	return replay.Stats{Packets: packets, Bytes: 100 * packets, Heaps: packets / packetsPerHeap, Elapsed: took, Scheduled: took}, nil
}

func (c *chunker) sweep(t *testing.T, unit string, scale uint64, withLoss bool) (result Result) {
	synctest.Test(t, func(t *testing.T) {
		rig := &Rig{Send: c.send, Length: 5 * time.Second, Settle: 250 * time.Millisecond, Timeout: time.Second, LeastPackets: 256, LooksForChunks: unit != "",
			Notify: func(line string) { c.notices += line }, Log: func(string) {},
			Counter: func(context.Context) (uint64, error) { return c.heaps * scale, nil }}
		if unit != "" {
			rig.CounterUnit, _ = ParseCounterUnit(unit)
		}
		if withLoss {
			rig.Warmup, rig.LossCounters = time.Second, []Counter{func(context.Context) (uint64, error) { return c.missing, nil }}
		}
		var err error
		if result, err = Search(t.Context(), Plan{Precision: 0.01, LeastPackets: 256}, rig.Measure); err != nil {
			t.Fatal(err)
		}
	})
	return result
}

func TestAReceiverThatHoldsChunksOpenPasses(t *testing.T) {
	for _, steps := range []int{1, 7, 64} {
		for unit, scale := range map[string]uint64{"heaps": 1, "4": 1, "bytes": 400, "packets": 4} {
			c := &chunker{stepsPerChunk: steps}
			expectAnswer(t, c.sweep(t, unit, scale, false), 0.99*chunkCapacity, chunkCapacity+1, ByReceiver)
			if steps > 1 && !strings.Contains(c.notices, "holds chunks open") {
				t.Errorf("%d steps, in %s: the notices are %q", steps, unit, c.notices)
			}
		}
	}
}

func TestALossCounterJudgesWithACounterInAnyUnit(t *testing.T) {
	for _, steps := range []int{1, 7, 64} {
		for _, unit := range []string{"", "0.001"} {
			expectAnswer(t, (&chunker{stepsPerChunk: steps}).sweep(t, unit, 4000, true), 0.99*chunkCapacity, chunkCapacity+1, ByReceiver)
		}
	}
}

func TestAReceiverThatDoesNotKeepPaceNeverPasses(t *testing.T) {
	expectAnswer(t, (&chunker{stepsPerChunk: 4, blind: true}).sweep(t, "", 1, true), chunkCapacity, chunkCapacity/0.9, ByReceiver)
	expectAnswer(t, (&chunker{stepsPerChunk: 4, stallsAfter: 1000}).sweep(t, "", 1, true), 6400, 6400/0.9, ByReceiver)
	dead := (&chunker{stepsPerChunk: 4, blind: true}).sweep(t, "", 0, true)
	if expectAnswer(t, dead, 0, 0, ByReceiver); dead.Trials[0].Verdict != Stalled || !strings.Contains(dead.Explanation(), "showed none of the packets") {
		t.Errorf("%s %+v", dead.Explanation(), dead.Trials[0])
	}
}

func TestTheSameShareAtEveryRatePointsToTheUnit(t *testing.T) {
	result := (&chunker{stepsPerChunk: 1}).sweep(t, "", 1, false)
	if expectAnswer(t, result, 0, 0, ByReceiver); !strings.Contains(result.Explanation(), "unit is the likely cause: it rose once for each 4") {
		t.Errorf("%s %+v", result.Explanation(), result.Trials)
	}
}

func TestRedact(t *testing.T) {
	for text, want := range map[string]string{
		"--counter-url=http://ann:s3cr@t/@rx:9100/m":        "--counter-url=http://ann:xxxxx@rx:9100/m",
		"curl -s 'https://a:b@rx/x?api_token=c&d=e' | head": "curl -s 'https://a:xxxxx@rx/x?api_token=xxxxx&d=e' | head",
		"curl -u ann:secret http://rx:9100/":                "curl -u ann:xxxxx http://rx:9100/",
		"ssh ann@rx cat http://rx:9100/count":               "ssh ann@rx cat http://rx:9100/count",
	} {
		if got := Redact(text); got != want {
			t.Errorf("%s gives %s", text, got)
		}
	}
}
