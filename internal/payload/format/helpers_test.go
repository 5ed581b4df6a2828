package format_test

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"flag"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/packet/loss"
	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/pcap"
)

// The command line can still choose another seed.
func init() {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
}

type (
	datagram  = pcap.Datagram
	datagrams = []datagram
)

func parse(t rapid.TB, texts string) (rules []stream.Rule) {
	t.Helper()
	for text := range strings.FieldsSeq(texts) {
		rule, err := format.ParseRule(text)
		if err != nil {
			t.Fatal(err)
		}
		rules = append(rules, rule)
	}
	return rules
}

func tryPlan(t rapid.TB, rules string, capture datagrams) (*loop.Plan, error) {
	t.Helper()
	p, _, err := proveSeam(parse(t, rules), capture)
	return p, err
}

func plan(t rapid.TB, rules string, capture datagrams) *loop.Plan {
	t.Helper()
	p, err := tryPlan(t, rules, capture)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// looped is what a replay sends. It also holds an amended checksum against a whole new checksum.
func looped(t rapid.TB, p *loop.Plan, capture datagrams, passes uint64) (sent datagrams) {
	t.Helper()
	send := func(wanted loop.Role, pass uint64) {
		for i, d := range capture {
			role, recipe := p.Place(uint64(i), &d)
			if role != wanted {
				continue
			}
			before := d.Payload
			d.Payload = slices.Clone(before)
			p.Advance(recipe, d.Payload, nil, pass)
			summed, checksum := slices.Clone(before), binary.BigEndian.AppendUint16(nil, ^frame.Sum(before))
			p.Advance(recipe, summed, (*[2]byte)(checksum), pass)
			if !bytes.Equal(summed, d.Payload) || frame.Sum(append(checksum, summed...)) != 0xffff {
				t.Fatalf("datagram %d has the checksum %x, and is %.64x for %.64x", i, checksum, summed, d.Payload)
			}
			sent = append(sent, d)
		}
	}
	send(loop.Opening, 0)
	for pass := range passes {
		send(loop.Body, pass)
	}
	send(loop.Closing, passes-1)
	return sent
}

func checked(t rapid.TB, rules string, received datagrams) *check.Checker {
	t.Helper()
	checker := check.NewChecker(parse(t, rules))
	for i := range received {
		checker.Observe(&received[i])
	}
	return checker
}

// expectFaults leaves the number of packets out of want.
// counts are what a check should find. lostPackets is Missing unless it is set.
type counts struct{ Missing, Duplicated, Reordered, IncompleteHeaps, MissedSteps, lostPackets uint64 }

func (c counts) of(packets int) check.Counts {
	return check.Counts{Packets: uint64(packets),
		Counts:          loss.Counts{Missing: c.Missing, Duplicated: c.Duplicated, Reordered: c.Reordered},
		IncompleteHeaps: c.IncompleteHeaps, MissedSteps: c.MissedSteps, MissingPackets: cmp.Or(c.lostPackets, c.Missing)}
}

func expectFaults(t rapid.TB, rules string, received datagrams, want counts) {
	t.Helper()
	checker := checked(t, rules, received)
	if got := checker.Totals(); got != (check.Totals{Counts: want.of(len(received))}) {
		t.Fatalf("found %+v, want %+v in %+v", got, want, checker.Results())
	}
}

func expectPayloads(t rapid.TB, got, want datagrams) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%d datagrams, want %d", len(got), len(want))
	}
	for i := range got {
		if !bytes.Equal(got[i].Payload, want[i].Payload) {
			t.Fatalf("datagram %d is\n%x, want\n%x", i, got[i].Payload, want[i].Payload)
		}
	}
}

func without(all datagrams, indexes ...int) (rest datagrams) {
	for i, d := range all {
		if !slices.Contains(indexes, i) {
			rest = append(rest, d)
		}
	}
	return rest
}

func swapped(all datagrams, i, j int) datagrams {
	all = slices.Clone(all)
	all[i], all[j] = all[j], all[i]
	return all
}

// A sample is a sender, and the rule for it.
type sample struct {
	rule   string
	sender streamgen.Sender
	round  int // steps after which it has sent to every group
}

func upTo(t *rapid.T, most int, label string) int { return rapid.IntRange(1, most).Draw(t, label) }
func coin(t *rapid.T, label string) bool          { return rapid.Bool().Draw(t, label) }

// nearWrap is often so near the end of a field's range that the field wraps.
func nearWrap(t *rapid.T, stride uint64, label string) uint64 {
	if coin(t, label+" wraps") {
		return -stride * uint64(upTo(t, 60, label))
	}
	return rapid.Uint64Range(0, math.MaxUint32).Draw(t, label)
}

var samples = map[string]func(*rapid.T) sample{
	"spead": func(t *rapid.T) sample {
		s := streamgen.SPEAD{
			Flavour40: coin(t, "40"), Engines: upTo(t, 3, "engines"), OneSocket: coin(t, "one socket"),
			Groups: upTo(t, 4, "groups"), HeapsPerStep: upTo(t, 3, "heaps"), PacketsPerHeap: upTo(t, 4, "packets"),
			FirstCounter: nearWrap(t, 1, "counter"), TimestampStep: uint64(upTo(t, 10000, "step")),
			ItemsOnce: coin(t, "once"), Interleave: coin(t, "interleave"),
		}
		s.FirstTimestamp = nearWrap(t, s.TimestampStep, "timestamp")
		if coin(t, "descriptors") {
			s.DescriptorEvery = s.Groups
		}
		if coin(t, "named") {
			s.TimestampItem = 0x1601
			return sample{"spead:item=0x1601", s, s.Groups}
		}
		return sample{"spead", s, s.Groups}
	},
	"vdif": func(t *rapid.T) sample {
		v := streamgen.VDIF{Threads: upTo(t, 4, "threads"), Groups: upTo(t, 3, "groups"), FPS: upTo(t, 50, "fps"),
			FirstSecond: int(nearWrap(t, 1, "second") % (1 << 30)), FirstFrame: upTo(t, 50, "frame"),
			Legacy: coin(t, "legacy"), VTP: coin(t, "vtp"), FirstVTP: nearWrap(t, 1, "vtp")}
		return sample{fmt.Sprintf("vdif:fps=%d", v.FPS), v, 1}
	},
	"codif": func(t *rapid.T) sample {
		return sample{"codif", streamgen.CODIF{Threads: upTo(t, 4, "threads"), Frames: upTo(t, 50, "frames"), Period: upTo(t, 27, "period"),
			FirstSecond: int(uint32(nearWrap(t, 1, "second"))), FirstFrame: upTo(t, 50, "frame")}, 1}
	},
	"psr": func(t *rapid.T) sample {
		return sample{"psr:attoseconds", streamgen.PSR{Blocks: upTo(t, 4, "blocks"), FirstNumber: nearWrap(t, 1, "number"),
			FirstSecond: uint32(nearWrap(t, 1, "second")), Interval: rapid.Uint64Range(1, 2e18).Draw(t, "interval")}, 1}
	},
	"rtp": func(t *rapid.T) sample {
		return sample{"rtp", streamgen.RTP{Sources: upTo(t, 3, "sources"), PacketsPerFrame: upTo(t, 3, "packets"),
			FirstNumber: uint16(nearWrap(t, 1, "number")), FirstTimestamp: uint32(nearWrap(t, 160, "timestamp")),
			TimestampStep: uint32(upTo(t, 4000, "step"))}, 1}
	},
	"counter": func(t *rapid.T) sample {
		c := streamgen.Counter{Offset: upTo(t, 20, "offset") - 1, Width: upTo(t, 8, "width"), LittleEndian: coin(t, "le"),
			Stride: uint64(upTo(t, 7, "stride")), Groups: upTo(t, 3, "groups")}
		c.First = nearWrap(t, c.Stride, "first")
		order := map[bool]string{true: "le", false: "be"}[c.LittleEndian]
		return sample{fmt.Sprintf("u%d%s@%d", 8*c.Width, order, c.Offset), c, 1}
	},
}

// forSamples checks a property for each of the formats, or for all.
func forSamples(t *testing.T, property func(*rapid.T, sample), formats ...string) {
	for name, draw := range samples {
		if len(formats) == 0 || slices.Contains(formats, name) {
			t.Run(name, rapid.MakeCheck(func(t *rapid.T) { property(t, draw(t)) }))
		}
	}
}
