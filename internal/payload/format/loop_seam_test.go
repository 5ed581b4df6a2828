package format_test

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// proveSeam does what loading does after planning. It also says how many datagrams the proof read.
func proveSeam(rules []stream.Rule, capture datagrams) (_ *loop.Plan, read int, _ error) {
	planner := loop.NewPlanner(rules)
	for _, d := range capture {
		planner.Observe(&d)
	}
	p, err := planner.Plan()
	if err != nil {
		return nil, 0, err
	}
	for i, d := range capture {
		p.Place(uint64(i), &d)
	}
	err = p.ProveSeam(func(visit func(*datagram) error) error {
		for _, d := range capture {
			read++
			if err := visit(&d); err != nil {
				return err
			}
		}
		return nil
	})
	return p, read, err
}

func expectRefusal(t *testing.T, rule string, capture datagrams, text string) {
	t.Helper()
	if _, _, err := proveSeam(parse(t, rule), capture); err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("%s gives %v, want %q", rule, err, text)
	}
}

// A misledFormat plans by another capture than the one that is played.
type misledFormat struct {
	loop.Loopable
	planner loop.RulePlanner
}

type deafPlanner struct{ loop.RulePlanner }

func (m misledFormat) NewPlanner() loop.RulePlanner { return deafPlanner{m.planner} }
func (deafPlanner) Observe(uint64, *datagram) bool  { return true }

var seamSenders = []sample{
	{rule: "spead", sender: streamgen.SPEAD{Engines: 2, PacketsPerHeap: 2}},
	{rule: "vdif:fps=50", sender: streamgen.VDIF{Threads: 2, FPS: 50}},
	{rule: "codif", sender: streamgen.CODIF{}},
	{rule: "psr", sender: streamgen.PSR{}},
	{rule: "rtp", sender: streamgen.RTP{Sources: 2}},
	{rule: "mpegts", sender: streamgen.MPEGTS{}},
	{rule: "vita49", sender: streamgen.VITA49{}},
	{rule: "u64be@0", sender: streamgen.Counter{}},
	{rule: messageRule, sender: streamgen.Messages{Counts: []uint16{1, 7, 2}}},
}

func TestAWrongStepIsRefusedInEveryFormat(t *testing.T) {
	for _, s := range seamSenders {
		rules := parse(t, s.rule)
		format := rules[0].Format.(loop.Loopable)
		planner := format.NewPlanner()
		for i, d := range s.sender.Datagrams(203) {
			planner.Observe(uint64(i), &d)
		}
		rules[0].Format = misledFormat{format, planner}
		_, _, err := proveSeam(rules, s.sender.Datagrams(200))
		want := "the " + format.Numbering().CountName + " jumps between passes"
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "127.0.0.1:7148") {
			t.Errorf("%s gives %v, want the source and %q", s.rule, err, want)
		}
	}
}

func TestAGivenStepMayJumpButNotRepeat(t *testing.T) {
	capture := streamgen.Counter{}.Datagrams(500)
	expectRefusal(t, "u64be@0+497", capture, "the counter repeats between passes, so a receiver would count 3 packets as duplicated")
	expectSteps(t, plan(t, "u64be@0+510", capture), "the counter jumps between passes, so a receiver would count 10 packets as missing")
	if steps := plan(t, "u64be@0+500", capture).Steps(); len(steps) != 1 {
		t.Errorf("the steps are %q", steps)
	}
}

func TestTheProofOfASoundSeamReadsLittle(t *testing.T) {
	for _, s := range seamSenders {
		all := s.sender.Datagrams(4000)
		for _, capture := range []datagrams{all, without(all, 9, 700, len(all)-9)} {
			if _, read, err := proveSeam(parse(t, s.rule), capture); err != nil || read > len(capture)/50 {
				t.Errorf("%s: the proof read %d of %d datagrams, and gave %v", s.rule, read, len(capture), err)
			}
		}
	}
}

func TestRestampingKeepsTheChecksumRight(t *testing.T) {
	for rule, sender := range map[string]streamgen.Sender{
		"spead:start=123456789":                 streamgen.SPEAD{},
		"spead:rate=1712000000,sync=1700000000": streamgen.SPEAD{Flavour40: true},
		"vdif:fps=50,now":                       streamgen.VDIF{FPS: 50, VTP: true},
		"codif:now":                             streamgen.CODIF{},
	} {
		capture := sender.Datagrams(5)
		p := plan(t, rule, capture)
		if clock := p.Clock(); clock.Live() {
			_, _, err := clock.Present(capture[0].Time.Add(9e9), 0, 0)
			testenv.Must(t, err)
		}
		for i, d := range capture {
			_, recipe := p.Place(uint64(i), &d)
			payload, checksum := slices.Clone(d.Payload), binary.BigEndian.AppendUint16(nil, ^frame.Sum(d.Payload))
			from := loop.Stamp(0)
			for _, to := range []loop.Stamp{loop.StampOf(3), loop.StampOf(70_001)} {
				p.Restamp(recipe, payload, (*[2]byte)(checksum), from, to)
				if slices.Equal(payload, d.Payload) || frame.Sum(slices.Concat(checksum, payload)) != 0xffff {
					t.Fatalf("%s: datagram %d became %.48x, with the checksum %x", rule, i, payload, checksum)
				}
				from = to
			}
		}
	}
}
