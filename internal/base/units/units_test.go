package units

import "testing"

func check[V comparable](t *testing.T, parse func(string) (V, error), good map[string]V, bad ...string) {
	t.Helper()
	for text, want := range good {
		if got, err := parse(text); err != nil || got != want {
			t.Errorf("%q gave %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range append(bad, "", "nan", "inf", "-1", "1e999", "fast", "1 000", "1,5") {
		if got, err := parse(text); err == nil {
			t.Errorf("%q gave %v; want an error", text, got)
		}
	}
}

func TestParse(t *testing.T) {
	check(t, ParseRate, map[string]float64{"1e6": 1e6, "2.5M": 2.5e6, "100k": 1e5, "0": 0, "0.5": 0.5}, "5m", "1e308G")
	check(t, ParseCount, map[string]uint64{"1e6": 1e6, "1.1k": 1100, "0": 0, "9007199254740993": 1<<53 + 1}, "1.5", "1e19", "1e-9")
	check(t, ParseSize, map[string]int64{"64MiB": 64 << 20, "1.5GB": 15e8, "4096": 4096, "2G": 2 << 30, "9B": 9}, "0.5", "1e19")
	check(t, ParseShare, map[string]float64{"0.1%": 0.001, "0.001": 0.001, "100%": 1}, "101%", "2")
}

func TestFormat(t *testing.T) {
	for _, c := range [][2]string{
		{Rate(2.5e6, "pps"), "2.5 Mpps"}, {Rate(999999, "pps"), "1 Mpps"}, {Rate(12, "b/s"), "12 b/s"},
		{Size(64 << 20), "64 MiB"}, {Size(100), "100 B"}, {Count(1, "packet"), "1 packet"}, {Count(0, "packet"), "0 packets"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
