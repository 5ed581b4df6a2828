package format_test

import (
	"math"
	"runtime"
	"testing"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/identify"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
)

// endless is a sender's stream, made as a replay makes it.
type endless struct {
	plan    *loop.Plan
	body    datagrams
	recipes []loop.Recipe
	sent    int
}

func newEndless(t testing.TB, rule string, capture datagrams) *endless {
	e := &endless{plan: plan(t, rule, capture)}
	for i, d := range capture {
		if role, recipe := e.plan.Place(uint64(i), &d); role == loop.Body {
			e.body, e.recipes = append(e.body, d), append(e.recipes, recipe)
		}
	}
	return e
}

func (e *endless) next() *datagram {
	i := e.sent % len(e.body)
	e.sent++
	e.plan.Advance(e.recipes[i], e.body[i].Payload, nil, 1)
	return &e.body[i]
}

func TestAdvancingAndCheckingAllocateNothing(t *testing.T) {
	for _, s := range senders {
		live, checker := newEndless(t, s.rule, s.Datagrams(12)), check.NewChecker(parse(t, s.rule))
		merges := identify.NewMergeDetector(format.All())
		// The count is the whole process's, and the runtime has allocations of its own now and
		// then. One for each packet, heap or lost packet would show in every round.
		allocations := math.Inf(1)
		for round := 0; round < 10 && allocations != 0; round++ {
			allocations = testing.AllocsPerRun(1, func() { // it runs once before it counts
				for i := range 40_000 {
					if d := live.next(); i%13 != 0 {
						checker.Observe(d)
						merges.Observe(d)
					}
				}
			})
		}
		if allocations != 0 || checker.Totals().Missing == 0 || merges.Split() != "" {
			t.Errorf("%s: %v allocations, and found %+v", s.rule, allocations, checker.Totals())
		}
	}
}

func TestThePlannerDoesNotGrowWithTheCapture(t *testing.T) {
	for _, s := range senders {
		live, planner := newEndless(t, s.rule, s.Datagrams(12)), loop.NewPlanner(parse(t, s.rule))
		var before, after runtime.MemStats
		for i := range 400_000 {
			if planner.Observe(live.next()); i == 320_000 {
				runtime.ReadMemStats(&before)
			}
		}
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 80_000 {
			t.Errorf("%s: the last 80,000 datagrams took %d bytes", s.rule, after.TotalAlloc-before.TotalAlloc)
		}
	}
}

// BenchmarkPerPacket includes Advance in each figure.
func BenchmarkPerPacket(b *testing.B) {
	for _, s := range senders {
		run := func(name string, work func(*endless, *datagram)) {
			b.Run(s.rule+"/"+name, func(b *testing.B) {
				for live := newEndless(b, s.rule, s.Datagrams(12)); b.Loop(); {
					work(live, live.next())
				}
			})
		}
		checker, merges := check.NewChecker(parse(b, s.rule)), identify.NewMergeDetector(format.All())
		run("advance", func(*endless, *datagram) {})
		run("place", func(live *endless, d *datagram) { live.plan.Place(0, d) })
		run("check", func(_ *endless, d *datagram) { checker.Observe(d) })
		run("merges", func(_ *endless, d *datagram) { merges.Observe(d) })
	}
}
