package recv

import (
	"io"
	"testing"
	"time"
)

// A script is a Backend that gives one batch several times.
type script struct {
	Backend
	batch []Packet
	left  int
}

func (s *script) Stop() error        { return nil }
func (s *script) Counters() Counters { return Counters{} }
func (s *script) Receive() ([]Packet, error) {
	s.left--
	if s.left < 0 {
		return nil, io.EOF
	}
	return s.batch, nil
}

func TestGapsAndCount(t *testing.T) {
	batch := make([]Packet, 150)
	for i := range batch {
		batch[i].Payload, batch[i].Time = make([]byte, 10), time.Unix(0, int64(i*(i+1)/2)) // gaps of 1, 2, 3 ns and so on
	}
	r := NewLoop(&script{batch: batch, left: 5})
	if err := r.Run(t.Context(), Limits{Packets: 101}); err != nil {
		t.Fatal(err)
	}
	if got, want := r.Totals(), (Totals{Packets: 101, Bytes: 1010, Span: 5050 * time.Nanosecond}); got != want {
		t.Errorf("%+v, want %+v", got, want)
	}
	if got, want := *r.Gaps(), (Gaps{Min: 1, P50: 50, P90: 90, P99: 99, P999: 100, Max: 100}); got != want {
		t.Errorf("%+v, want %+v", got, want)
	}
}

func TestRunAllocatesNothing(t *testing.T) {
	source := &script{batch: make([]Packet, 64)}
	r := NewLoop(source, func([]Packet) error { return nil })
	if n := testing.AllocsPerRun(10, func() {
		source.left = 100
		_ = r.Run(t.Context(), Limits{Idle: time.Hour})
	}); n != 0 || r.Totals().Packets != 11*6400 {
		t.Errorf("%v allocations for %d packets", n, r.Totals().Packets)
	}
}
