package ping

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/rdma/rc"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// connect dials a server that answers each probe with reply, or with nil not at all.
func connect(t *testing.T, config Config, reply func(probe) probe) *rc.Conn {
	listener, err := rc.Listen("127.0.0.1:0", nil)
	testenv.Must(t, err)
	go listener.Serve(t.Context(), func(request rc.Request) {
		conn, err := request.Accept(t.Context(), rc.Options{Mode: rc.Socket, Largest: config.Size})
		if err != nil {
			return
		}
		defer conn.Close()
		for reply != nil {
			got, err := conn.Receive(time.Time{})
			if err != nil {
				return
			}
			p, _ := parse(got.Data)
			if buffer, err := conn.Reserve(time.Time{}); err == nil {
				reply(p).put(buffer)
				_ = conn.Send(config.Size)
			}
		}
		<-t.Context().Done()
	})
	conn, err := config.Dial(t.Context(), listener.Addr().String(), rc.Options{Mode: rc.Socket})
	testenv.Must(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func runAgainst(t *testing.T, config Config, reply func(probe) probe) (samples []Sample, stats Stats, err error) {
	config.Report = func(sample Sample) { samples = append(samples, sample) }
	stats, err = config.Run(connect(t, config, reply))
	return samples, stats, err
}

func TestTurnaroundIsTakenOff(t *testing.T) {
	const held = 50 * time.Millisecond
	samples, stats, err := runAgainst(t, Config{Count: 2, Batch: 1, Size: 64, Timeout: time.Minute}, func(p probe) probe {
		if p.sequence == 2 {
			return probe{2, time.Hour} // more than the whole, so it cannot be right
		}
		time.Sleep(held)
		return probe{1, held}
	})
	testenv.Must(t, err)
	if samples[0].Turnaround != held || samples[0].RoundTrip > stats.Elapsed-held || samples[1].Turnaround != 0 || stats.Min <= 0 {
		t.Errorf("in %v: %+v", stats.Elapsed, samples)
	}
}

func TestEveryProbeIsAccountedFor(t *testing.T) {
	for _, interval := range []time.Duration{0, time.Millisecond} {
		samples, stats, err := runAgainst(t, Config{
			Count: 400, Batch: 64, Size: 64, Interval: interval, Timeout: 10 * time.Millisecond,
		}, nil)
		testenv.Must(t, err)
		if stats.Sent != usualDepth || stats.Timeouts != usualDepth || len(samples) != usualDepth || stats.Unsent != 400-usualDepth ||
			stats.Replies != 0 {
			t.Errorf("%d samples, and %+v", len(samples), stats)
		}
	}
}

func TestOverdueProbesAreNotPending(t *testing.T) {
	config := Config{Batch: 3, Size: 64, Timeout: time.Minute}
	r := run{Config: config, conn: connect(t, config, nil), flights: make([]flight, config.depth())}
	testenv.Must(t, r.send(3))
	r.flight(1).sent, r.flight(2).sent = time.Now().Add(-time.Hour), time.Now().Add(-time.Hour)
	r.settleOverdue()
	if r.Timeouts != 2 || r.pending() != 1 {
		t.Errorf("%d timeouts, and %d pending", r.Timeouts, r.pending())
	}
}

func TestWrongReplyIsAnError(t *testing.T) {
	_, stats, err := runAgainst(t, Config{Count: 2, Batch: 1, Size: 64, Timeout: time.Minute}, func(probe) probe {
		return probe{sequence: 1}
	})
	if err == nil || !strings.Contains(err.Error(), "out of turn") || stats.Replies != 1 || stats.Pending != 1 {
		t.Errorf("%v, with %+v", err, stats)
	}
}

func TestStatsStayBounded(t *testing.T) {
	const count = 3 * mostKept
	var stats Stats
	for i := range count {
		stats.add(time.Duration(i + 1))
	}
	// The sample's median strays by about 0.05% of the range.
	if off := (stats.Percentile(50) - count/2).Abs(); len(stats.kept) != mostKept || stats.Min != 1 || stats.Max != count ||
		off > count/100 || stats.Octaves[10] != 1024 {
		t.Errorf("%d kept, from %d to %d, the median off by %d", len(stats.kept), stats.Min, stats.Max, off)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(make([]byte, SmallestSize))
	f.Add(bytes.Repeat([]byte{0xff}, SmallestSize))
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := parse(data)
		again := make([]byte, SmallestSize)
		p.put(again)
		if err == nil && (p.turnaround < 0 || !bytes.HasPrefix(data, again)) {
			t.Errorf("%x is read as %+v", data, p)
		}
	})
}
