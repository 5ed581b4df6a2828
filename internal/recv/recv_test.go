package recv

import (
	"errors"
	"io"
	"net/netip"
	"strings"
	"testing"
	"time"
)

func TestEndpoints(t *testing.T) {
	for text, want := range map[string]string{
		"7148":                            ":7148",
		":7148 7148":                      ":7148",
		"0 0":                             ":0 :0",
		"localhost:1":                     "127.0.0.1:1",
		"[::1]:7148":                      "[::1]:7148",
		"239.1.0.254+7:7148":              "239.1.0.254+7:7148",
		"239.1.0.0+1:1 239.1.0.1+2:1":     "239.1.0.0+3:1",
		"[ff05::1]+1:1 [ff05::3+1]:1":     "[ff05::1]+3:1",
		"239.1.0.0:1 239.1.0.1:2":         "239.1.0.0:1 239.1.0.1:2",
		"[::ffff:127.0.0.1]:1":            "127.0.0.1:1",
		"70000":                           "",
		"-1":                              "",
		"::1:7148":                        "",
		"239.1.0.0":                       "",
		"239.1.0.0:":                      "",
		"239.1.0.300:1":                   "",
		"239.1.0.0+:1":                    "",
		"+3:1":                            "",
		"239.1.0.0+4096:1":                "",
		"239.255.255.255+1:1":             "",
		"255.255.255.255+1:1 127.0.0.1:1": "",
	} {
		endpoints, err := ParseEndpoints(t.Context(), strings.Fields(text), netip.Addr{})
		if got := strings.Join(FormatEndpoints(endpoints), " "); got != want || errors.Is(err, ErrEndpoint) != (want == "") {
			t.Errorf("%s: %q, %v; want %q", text, got, err, want)
		}
	}
}

// A script is a Source that gives one batch several times.
type script struct {
	Source
	batch []Packet
	left  int
}

func (s *script) Stop() error        { return nil }
func (s *script) Counters() Counters { return Counters{} }
func (s *script) Receive() ([]Packet, error) {
	if s.left--; s.left < 0 {
		return nil, io.EOF
	}
	return s.batch, nil
}

func TestGapsAndCount(t *testing.T) {
	batch := make([]Packet, 150)
	for i := range batch {
		batch[i].Payload, batch[i].Time = make([]byte, 10), int64(i*(i+1)/2) // gaps of 1, 2, 3 ns and so on
	}
	r := New(&script{batch: batch, left: 5})
	if err := r.Run(t.Context(), Limits{Count: 101}); err != nil {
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
	r := New(source, func([]Packet) error { return nil })
	if n := testing.AllocsPerRun(10, func() {
		source.left = 100
		_ = r.Run(t.Context(), Limits{Idle: time.Hour})
	}); n != 0 || r.Totals().Packets != 11*6400 {
		t.Errorf("%v allocations for %d packets", n, r.Totals().Packets)
	}
}
