package format_test

import (
	"bytes"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
)

func TestALoopEqualsTheLiveStream(t *testing.T) {
	forSamples(t, func(t *rapid.T, s sample) {
		steps, passes := s.round*(1+upTo(t, 20, "rounds")), upTo(t, 6, "passes")
		capture := s.sender.Datagrams(steps)
		expectPayloads(t, looped(t, plan(t, s.rule, capture), capture, uint64(passes)), s.sender.Datagrams(steps*passes))
	})
}

// cut returns a capture that begins and ends anywhere, with at least four
// whole rounds of the sender's in it.
func cut(t *rapid.T, s sample) datagrams {
	perRound := len(s.sender.Datagrams(s.round))
	all := s.sender.Datagrams(s.round * (6 + upTo(t, 10, "rounds")))
	return all[upTo(t, perRound, "from")-1 : len(all)+1-upTo(t, perRound, "to")]
}

func TestACutCaptureLoopsWithoutASeam(t *testing.T) {
	forSamples(t, func(t *rapid.T, s sample) {
		if spead, ok := s.sender.(streamgen.SPEAD); ok {
			spead.DescriptorEvery = 0 // they are not trimmed, so they keep no place in time
			s.sender = spead
		}
		capture := cut(t, s)
		p := plan(t, s.rule, capture)
		sent := looped(t, p, capture, 4)
		if len(sent) < 4*len(capture)/2 {
			t.Fatalf("a pass keeps %d of %d datagrams: %q", len(sent)/4, len(capture), p.Steps())
		}
		live := map[string]bool{}
		for _, d := range s.sender.Datagrams(s.round * 70) {
			live[string(d.Payload)] = true
		}
		for i, d := range sent {
			if !live[string(d.Payload)] {
				t.Fatalf("the live sender never sends datagram %d, %x: %q", i, d.Payload, p.Steps())
			}
		}
		expectFaults(t, s.rule, sent, counts{})
	}, "spead", "vdif", "codif", "psr")
}

func TestAdvanceIsAdditive(t *testing.T) {
	forSamples(t, func(t *rapid.T, s sample) {
		capture := s.sender.Datagrams(5 * s.round)
		p := plan(t, s.rule, capture)
		a, b := rapid.Uint64Range(0, 1<<63-1).Draw(t, "a"), rapid.Uint64Range(0, 1<<63).Draw(t, "b")
		for i, d := range capture {
			_, recipe := p.Place(uint64(i), &d)
			twice, once := slices.Clone(d.Payload), slices.Clone(d.Payload)
			p.Advance(recipe, twice, nil, a)
			p.Advance(recipe, twice, nil, b)
			p.Advance(recipe, once, nil, a+b)
			if !bytes.Equal(twice, once) {
				t.Fatalf("in two goes %x, in one %x", twice, once)
			}
		}
	})
}

func TestTheEndsOfARunAreNotLoss(t *testing.T) {
	forSamples(t, func(t *rapid.T, s sample) { expectFaults(t, s.rule, cut(t, s), counts{}) })
}

func TestALoopThatDoesNotAdvanceIsCaught(t *testing.T) {
	forSamples(t, func(t *rapid.T, s sample) {
		capture := s.sender.Datagrams(s.round * upTo(t, 15, "rounds"))
		expectFaults(t, s.rule, slices.Repeat(capture, 3), counts{Duplicated: uint64(2 * len(capture))})
	})
}

// Each source is damaged by itself, as order between sources means nothing.
func TestFaultsAreCountedExactly(t *testing.T) {
	forSamples(t, func(t *rapid.T, s sample) {
		sources := 1
		switch sender := s.sender.(type) {
		case streamgen.SPEAD:
			sender.Groups, sender.HeapsPerStep, sender.PacketsPerHeap, sender.DescriptorEvery = 1, 1, 1, 0
			s.sender, sources = sender, sender.Engines
		case streamgen.VDIF:
			sender.Groups = 1
			s.sender, sources = sender, sender.Threads
		case streamgen.Counter:
			sender.Groups = 1
			s.sender = sender
		case streamgen.CODIF:
			sources = sender.Threads
		case streamgen.PSR:
			sources = sender.Blocks
		case streamgen.RTP:
			sources = sender.Sources
		}
		var (
			sent     = s.sender.Datagrams(150)
			received datagrams
			want     counts
		)
		for source := range sources {
			for i := source; i < len(sent); i += sources {
				next := i + sources
				switch fault := rapid.IntRange(0, 11).Draw(t, "fault"); {
				case fault == 9 && i >= sources && next < len(sent) && want.Missing < 40:
					want.Missing++
				case fault == 10:
					received = append(received, sent[i], sent[i])
					want.Duplicated++
				case fault == 11 && next < len(sent):
					received = append(received, sent[next], sent[i])
					want.Reordered++
					i = next
				default:
					received = append(received, sent[i])
				}
			}
		}
		if _, ok := s.sender.(streamgen.SPEAD); ok {
			want.MissedSteps = want.Missing
		}
		expectFaults(t, s.rule, received, want)
	})
}

func TestAnyLostSPEADPacketIsOneFault(t *testing.T) {
	forSamples(t, func(t *rapid.T, s sample) {
		sender := s.sender.(streamgen.SPEAD)
		sender.DescriptorEvery = 0
		sent := sender.Datagrams(12 * s.round)
		lost := len(sent)/4 + upTo(t, len(sent)/2, "lost")
		checker := checked(t, s.rule, without(sent, lost))
		if got := checker.Totals(); got.Missing != 1 || got.MissingPackets != 1 || got.Duplicated != 0 || got.Reordered != 0 {
			t.Fatalf("found %+v", checker.Results())
		}
	}, "spead")
}
