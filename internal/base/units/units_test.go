package units

import (
	"strings"
	"testing"
)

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

func TestRatesMayHaveTheirUnits(t *testing.T) {
	check(t, ParsePPS, map[string]float64{"100kpps": 1e5, "2.5 Mpps": 2.5e6, "7": 7, "7 pps": 7}, "pps", "5Mb/s")
	check(t, ParseMbps, map[string]float64{
		"100": 100, "17.1k": 17100, "1e5": 1e5, "100Gb/s": 1e5, "100Gbps": 1e5, "100 Gbit/s": 1e5, "10gbit": 1e4,
		"100mbps": 100, "800 kb/s": 0.8, "1e6b/s": 1, "0": 0,
	}, "100M", "10G", "1T", "100MB/s", "100MBps", "b/s", "5pps")
	exactly := func(text string) (string, error) {
		hertz, err := ParseFrequency(text)
		if err != nil {
			return "", err
		}
		return hertz.RatString(), nil
	}
	check(t, exactly, map[string]string{"90k": "90000", "1.712 GHz": "1712000000", "32MHz/27": "32000000/27"}, "0", "1/0")
}

func TestRefusalsNameTheCause(t *testing.T) {
	for text, cause := range map[string]string{"100M": "too fast: write 100Mb/s", "1,000": "no commas", "5MB/s": "bytes"} {
		if _, err := ParseMbps(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q gave %v; want %q in the error", text, err, cause)
		}
	}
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
