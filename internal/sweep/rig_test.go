package sweep

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/udpreplay/udpreplay/replay"
)

// A queue is a receiver that works off all it is sent at 1,000 pps, on the test's fake clock.
type queue struct {
	foreignPPS    float64
	born, arrival time.Time
	earlier, last uint64
	notices       []string
}

func (q *queue) rig() *Rig {
	q.born = time.Now()
	return &Rig{Settle: 250 * time.Millisecond, Timeout: time.Second,
		Notify: func(notice string) { q.notices = append(q.notices, notice) },
		Send: func(_ context.Context, rate float64, _ time.Duration) (replay.Stats, error) {
			q.earlier, q.last, q.arrival = q.earlier+q.last, uint64(rate), time.Now()
			time.Sleep(time.Second)
			return replay.Stats{Packets: q.last, Elapsed: time.Second}, nil
		},
		Counter: func(context.Context) (uint64, error) {
			own := q.earlier + min(q.last, uint64(time.Since(q.arrival).Milliseconds()))
			return 1<<40 + own + uint64(q.foreignPPS*time.Since(q.born).Seconds()), nil
		}}
}

func expectTrial(t *testing.T, rig *Rig, rate float64, received, foreign uint64) {
	t.Helper()
	if got, err := rig.Measure(t.Context(), rate); err != nil || got.Received != received || got.Foreign != foreign {
		t.Errorf("at %v: %+v, %v; want %d received and %d foreign", rate, got, err, received, foreign)
	}
}

func TestBacklogIsLostAndNotCountedInTheNextTrial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := new(queue)
		rig := q.rig()
		expectTrial(t, rig, 1200, 1200, 0)
		expectTrial(t, rig, 9010, 1250, 0)
		expectTrial(t, rig, 500, 500, 0)
		if len(q.notices) != 1 || !strings.Contains(q.notices[0], "7760 packets") {
			t.Errorf("%q", q.notices)
		}
	})
}

func TestForeignTrafficIsSeenWhereItMakesUpForLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rig := (&queue{foreignPPS: 40}).rig()
		expectTrial(t, rig, 1300, 1300, 50)
		expectTrial(t, rig, 100, 150, 50)
	})
}

func TestBadCounterIsAnError(t *testing.T) {
	for want, bad := range map[string]Counter{
		"refused":             func(context.Context) (uint64, error) { return 1 << 50, errors.New("refused") },
		"no answer within 1s": func(ctx context.Context) (uint64, error) { <-ctx.Done(); return 0, ctx.Err() },
		"ran backwards":       func(context.Context) (uint64, error) { return 5, nil },
	} {
		for good := 1; good <= 4; good++ { // the readings of two trials
			synctest.Test(t, func(t *testing.T) {
				rig, readings := new(queue).rig(), 0
				counter := rig.Counter
				rig.Counter = func(ctx context.Context) (uint64, error) {
					if readings++; readings == good+1 {
						return bad(ctx)
					}
					return counter(ctx)
				}
				_, err := Search(t.Context(), Plan{Max: 100, Precision: 0.01}, rig.Measure)
				if err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("after %d readings: %v, want %q", good, err, want)
				}
			})
		}
	}
}
