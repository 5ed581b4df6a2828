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
		"http://ann@example.org:secret@rx/m":                "http://ann@example.org:xxxxx@rx/m",
		"curl -u ann:secret http://rx:9100/":                "curl -u ann:xxxxx http://rx:9100/",
		"ssh ann@rx cat http://rx:9100/count":               "ssh ann@rx cat http://rx:9100/count",
	} {
		if got := Redact(text); got != want {
			t.Errorf("%s gives %s", text, got)
		}
	}
}

// steadyRig has a receiver that counts perPacket for each packet, and whose loss counter is lost.
func steadyRig(unit string, perPacket float64, lost Counter) (_ *Rig, notices *string) {
	var sent uint64
	notices = new(string)
	rig := &Rig{Length: time.Second, Settle: 250 * time.Millisecond, Timeout: time.Second, Notify: func(line string) { *notices += line },
		Counter: func(context.Context) (uint64, error) { return uint64(perPacket * float64(sent)), nil },
		Send: func(_ context.Context, rate float64, length time.Duration) (replay.Stats, error) {
			time.Sleep(length)
			packets := uint64(rate * length.Seconds())
			sent += packets
			return replay.Stats{Packets: packets, Elapsed: length, Scheduled: length}, nil
		}}
	if rig.CounterUnit, _ = ParseCounterUnit(unit); lost != nil {
		rig.LossCounters = []Counter{lost}
	}
	return rig, notices
}

func TestAUnitThatCouldHideLossGivesNoPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dead, _ := steadyRig("1000", 0, nil)
		expectTrial(t, dead, 500, 0, 0)
		coarse, _ := steadyRig("1000", 0.00055, nil)
		if _, err := coarse.Measure(t.Context(), 1900); err == nil || !strings.Contains(err.Error(), "too coarse") {
			t.Errorf("one count for 1,900 packets gives %v", err)
		}
		wrong, _ := steadyRig("packets", 4, func(context.Context) (uint64, error) { return 0, nil })
		if _, err := wrong.Measure(t.Context(), 1000); err == nil || !strings.Contains(err.Error(), "rose by 4000 where 1000") {
			t.Errorf("four counts for each packet give %v", err)
		}
	})
}

func TestLossThatIsCountedLateIsNotOverlooked(t *testing.T) {
	// After the first look for stillness, each trial has a warm-up of 0.7 s, 1 s of sending, and two looks.
	for shows, want := range map[time.Duration]struct {
		lost   uint64
		notice string
	}{2300 * time.Millisecond: {7, "after --settle"}, 2600 * time.Millisecond: {0, "between two trials"}} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			rig, notices := steadyRig("packets", 1, func(context.Context) (uint64, error) { return 7 * min(uint64(time.Since(began)/shows), 1), nil })
			rig.Warmup = 200 * time.Millisecond
			first, _ := rig.Measure(t.Context(), 1000)
			if _, err := rig.Measure(t.Context(), 1000); err != nil || first.LossCounted != want.lost || !strings.Contains(*notices, want.notice) {
				t.Errorf("%v: %v, %+v, %q", shows, err, first, *notices)
			}
		})
	}
}
