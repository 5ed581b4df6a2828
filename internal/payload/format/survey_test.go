package format_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/identify"
	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/pcap"
)

func survey(capture datagrams) identify.Findings {
	s := identify.NewSurvey(format.All())
	for i := range capture {
		s.Observe(&capture[i])
	}
	return s.Findings()
}

func split(t testing.TB, value string, merged datagrams) (pieces datagrams) {
	t.Helper()
	by, err := format.ParseSplit(value)
	if err != nil {
		t.Fatal(err)
	}
	var options pcap.Options
	by.Apply(&options)
	for _, d := range merged {
		for rest := d.Payload; len(rest) > 0; rest = rest[len(d.Payload):] {
			d.Payload = rest[:options.Split(rest)]
			if len(d.Payload) == 0 {
				t.Fatalf("%s makes no headway in %x", value, rest)
			}
			pieces = append(pieces, d)
		}
	}
	return pieces
}

func TestSurveyNamesFormatsAndGaps(t *testing.T) {
	for _, c := range []struct {
		sender             streamgen.Sender
		rule, needs, split string
	}{
		{streamgen.SPEAD{PacketsPerHeap: 3, Flavour40: true}, "spead", "", "spead"},
		{streamgen.VDIF{FPS: 25}, "vdif", "", "vdif"},
		{streamgen.VDIF{VTP: true, Legacy: true}, "vdif", "vdif:fps=N", "vdif"},
		{streamgen.CODIF{}, "codif", "", "128"},
		{streamgen.PSR{}, "psr", "", "160"},
		{streamgen.RTP{}, "rtp", "", "76"},
	} {
		capture := without(c.sender.Datagrams(40), 10)
		found := survey(append(zeros(2, 40), capture...))
		if found.Rule != c.rule || found.Needs != c.needs || found.Split != "" || found.Totals.Missing != 1 || found.Totals.Foreign != 2 {
			t.Errorf("%+v: found %+v", c.sender, found)
		}
		merged := streamgen.Merge(capture, 7)
		found = survey(merged)
		if found.Split != c.split || found.Rule == c.rule && found.Totals.Missing != 1 {
			t.Errorf("%+v, merged: found %+v", c.sender, found)
		}
		expectPayloads(t, split(t, c.split, merged), capture)
	}
}

func TestNoFalseAlarms(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	noise := func(sizes ...int) (all datagrams) {
		for _, size := range slices.Repeat(sizes, 50) {
			all = append(all, zeros(1, size)...)
			_, _ = random.Read(all[len(all)-1].Payload)
		}
		return all
	}
	for name, capture := range map[string]datagrams{
		"nothing":              nil,
		"noise":                noise(0, 12, 100, 1472),
		"noise of round sizes": noise(16384, 8192, 4096, 32768),
		"zeros of round sizes": slices.Concat(zeros(3, 16384), zeros(3, 4096), zeros(3, 32768), zeros(3, 8192)),
		"a repeated word":      {{Payload: slices.Repeat([]byte{100, 0, 0, 0}, 2000)}},
		"a sensor's columns":   streamgen.Merge(streamgen.Counter{DataSize: 1548}.Datagrams(160), 16),
	} {
		if found := survey(capture); found.Rule != "" || found.Split != "" {
			t.Errorf("%s: found %+v", name, found)
		}
	}
}

func TestSplit(t *testing.T) {
	for _, value := range []string{"", "0", "65528", "u32le@0", "vdif:fps=0", "-1"} {
		if _, err := format.ParseSplit(value); err == nil {
			t.Errorf("%q is taken", value)
		}
	}
	expectPayloads(t, split(t, "100", zeros(1, 250)), append(zeros(2, 100), zeros(1, 50)...))
	expectPayloads(t, split(t, "spead", zeros(1, 250)), zeros(1, 250))
	uneven := streamgen.SPEAD{PacketsPerHeap: 2, ItemsOnce: true}.Datagrams(1)
	expectPayloads(t, split(t, "spead", streamgen.Merge(uneven, 2)), uneven)
}

func TestOnePayloadThatLooksMergedByChanceIsNoEvidence(t *testing.T) {
	if found := survey(capgen.Numbered(40, 1000)); found.Split != "" {
		t.Errorf("numbered payloads look merged, for --split %s", found.Split)
	}
}
