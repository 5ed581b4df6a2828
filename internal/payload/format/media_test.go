package format_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
)

const messageRule = "u64be@10:count=u16be@18"

// mediaSamples are for the formats whose counts are too short, or too uneven, for the properties of all samples.
var mediaSamples = map[string]func(*rapid.T) sample{
	"mpegts": func(t *rapid.T) sample {
		return sample{"mpegts", streamgen.MPEGTS{FirstTime: nearWrap(t, 3600, "time"), FrameTicks: uint64(upTo(t, 4000, "ticks")),
			DatagramsPerFrame: upTo(t, 3, "datagrams"), InRTP: coin(t, "RTP")}, 1}
	},
	"vita49": func(t *rapid.T) sample {
		v := streamgen.VITA49{Streams: upTo(t, 3, "streams"), FirstSecond: uint32(nearWrap(t, 1, "second")),
			FirstCount: upTo(t, 16, "count"),
			Ticks:      rapid.Uint64Range(1, 2e12).Draw(t, "ticks"), Class: coin(t, "class"), ContextEvery: upTo(t, 4, "context") - 1}
		rule := "vita49"
		if coin(t, "samples") {
			v.Ticks, v.FreeRunning = v.Ticks%1e8+1, coin(t, "free")
			if !v.FreeRunning {
				rule, v.Rate = "vita49:rate=30720000", 30_720_000
			}
		}
		return sample{rule, v, max(v.ContextEvery, 1)}
	},
	"messages": func(t *rapid.T) sample {
		counts := append(rapid.SliceOfN(rapid.Uint16Range(0, 40), 0, 6).Draw(t, "counts"), 3)
		return sample{messageRule, streamgen.Messages{First: nearWrap(t, 1, "first"), Counts: counts}, 1}
	},
}

func TestALoopOfMediaEqualsTheLiveStream(t *testing.T) {
	for name, draw := range mediaSamples {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			s := draw(t)
			steps, passes := s.round*(1+upTo(t, 20, "rounds")), upTo(t, 6, "passes")
			capture := s.sender.Datagrams(steps)
			sent := looped(t, plan(t, s.rule, capture), capture, uint64(passes))
			expectPayloads(t, sent, s.sender.Datagrams(steps*passes))
			expectFaults(t, s.rule, sent, counts{})

			all := s.sender.Datagrams(s.round * 12)
			capture = all[upTo(t, len(all)/12, "from") : len(all)-upTo(t, len(all)/12, "to")]
			expectFaults(t, s.rule, looped(t, plan(t, s.rule, capture), capture, 4), counts{})
		}))
	}
}

func TestFaultsInMedia(t *testing.T) {
	for name, c := range map[string]struct {
		rule, format string
		sent         datagrams
		perPacket    uint64 // counts
		longGap      int
	}{
		"bare":     {"mpegts", "MPEG-TS", streamgen.MPEGTS{VideoOnly: true, DatagramsPerFrame: 3}.Datagrams(40), 1, 2},
		"in RTP":   {"mpegts", "MPEG-TS", streamgen.MPEGTS{InRTP: true, DatagramsPerFrame: 3}.Datagrams(40), 1, 48},
		"vita49":   {"vita49", "VITA 49", streamgen.VITA49{Ticks: 3e10}.Datagrams(120), 1, 48},
		"messages": {messageRule, "", streamgen.Messages{Counts: []uint16{5}}.Datagrams(120), 5, 48},
	} {
		t.Run(name, func(t *testing.T) {
			sent := c.sent
			expectFaults(t, c.rule, without(sent, 10, 50), counts{Missing: 2 * c.perPacket, lostPackets: 2})
			expectFaults(t, c.rule, slices.Concat(sent[:20], sent[20+c.longGap:]),
				counts{Missing: uint64(c.longGap) * c.perPacket, lostPackets: uint64(c.longGap)})
			expectFaults(t, c.rule, swapped(sent, 30, 31), counts{Reordered: 1})
			expectFaults(t, c.rule, slices.Concat(sent[:41], sent[40:]), counts{Duplicated: 1})
			if !checked(t, c.rule, slices.Concat(sent[:41], sent[:41])).Totals().Any() {
				t.Error("a loop that does not advance passes")
			}
			if found := survey(sent); found.Format != c.format {
				t.Errorf("a survey finds %q", found.Format)
			}
		})
	}
}

func TestMediaRefusals(t *testing.T) {
	spliced := slices.Concat(streamgen.MPEGTS{}.Datagrams(4), streamgen.MPEGTS{FirstTime: 90000 * 60}.Datagrams(4))
	messages := streamgen.Messages{Counts: []uint16{1, 7, 2, 3}}.Datagrams(9)
	for _, c := range []struct {
		rule    string
		capture datagrams
		advice  string
	}{
		{"mpegts", spliced, "jump by more than 10 s"},
		{"mpegts rtp", streamgen.MPEGTS{InRTP: true}.Datagrams(4), "overlap"},
		{"vita49", streamgen.VITA49{Rate: 1e7}.Datagrams(4), "vita49:rate=HZ"},
		{"vita49", streamgen.VITA49{}.Datagrams(1), "needs two packets"},
		{"u64be@10", messages, "u64be@10:count="},
		{"u64be@10:count=u16be@20", messages, "check both fields"},
	} {
		if _, err := tryPlan(t, c.rule, c.capture); err == nil || !strings.Contains(err.Error(), c.advice) {
			t.Errorf("%s gives %v, want %q", c.rule, err, c.advice)
		}
	}
}

func TestEndOfSessionHoldsNoMessages(t *testing.T) {
	capture := streamgen.Messages{Counts: []uint16{2, 3, 0xffff}}.Datagrams(1)
	if steps := plan(t, messageRule, capture).Steps(); !strings.HasSuffix(steps[0], "adds 5 messages") {
		t.Errorf("the steps are %q", steps)
	}
}

func TestCountsThatAreDealtOverPortsOrKeptForEach(t *testing.T) {
	for rule, sender := range map[string]streamgen.Sender{
		"vita49": streamgen.VITA49{}, messageRule: streamgen.Messages{Counts: []uint16{1, 7, 2}},
	} {
		toPorts := func(all datagrams) datagrams {
			for i := range all {
				all[i].Dst = netip.AddrPortFrom(all[i].Dst.Addr(), uint16(7000+i%2))
			}
			return all
		}
		dealt := toPorts(sender.Datagrams(20))
		sent := looped(t, plan(t, rule, dealt), dealt, 3)
		expectPayloads(t, sent, sender.Datagrams(60))
		expectFaults(t, rule, sent, counts{})

		var twice datagrams
		for _, d := range sender.Datagrams(20) {
			twice = append(twice, d, d)
		}
		expectFaults(t, rule, looped(t, plan(t, rule, toPorts(twice)), twice, 3), counts{})
	}
}

func TestSeamsThatCannotBeRightAreAnnounced(t *testing.T) {
	withContextInSeconds := func(steps int) datagrams {
		all := streamgen.VITA49{Ticks: 1e11, ContextEvery: 100}.Datagrams(steps)
		all[0].Payload[1] &^= 0x30
		return all
	}
	for _, c := range []struct {
		rule, text string
		capture    datagrams
		said       bool
	}{
		{"mpegts", "the PCR steps by", streamgen.MPEGTS{}.Datagrams(4), false},
		{"mpegts", "the PCR steps by 120 ms", streamgen.MPEGTS{FrameTicks: 10800}.Datagrams(4), true},
		{"vita49", "drifts", withContextInSeconds(20), false},
		{"vita49", "drifts", withContextInSeconds(4), true},
	} {
		if steps := plan(t, c.rule, c.capture).Steps(); strings.Contains(strings.Join(steps, ""), c.text) != c.said {
			t.Errorf("the steps are %q; want %q: %v", steps, c.text, c.said)
		}
	}
}
