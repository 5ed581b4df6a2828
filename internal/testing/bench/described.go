package main

import (
	"fmt"
	"net/netip"
	"os"

	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

// A specimen is one pass of a format, and the program that is to send and check it.
type specimen struct {
	name, program, rule string
	pass                []pcap.Datagram
}

// measureDescribed holds each described format against VDIF of the same size in a release that read that
// with Go. It runs on the emulated card, where no work of the kernel hides the format's cost.
func measureDescribed(l *lab) {
	const steps = 512
	released := os.Getenv("UDPREPLAY_BENCH_RELEASED")
	if released == "" {
		l.report.note("Described formats are not measured: set UDPREPLAY_BENCH_RELEASED to the path of release 7cdc29b.")
		return
	}
	l.setMTU(11000) // for Mark5B
	oneSource := map[string]string{"vdif": "data-threads=1", "psr": "channels=24"}
	for _, name := range format.DescribedNames() {
		own := streamgen.Instrument{Format: name, Parameters: oneSource[name]}.Datagrams(steps)[:steps]
		size := len(own[0].Payload)
		vdif := streamgen.VDIF{FPS: steps / 2, DataSize: (size - 32) / 8 * 8}.Datagrams(steps)
		pair := []specimen{{"udpreplay, " + name, l.ours.program, name, own}, {"released, vdif", released, "vdif", vdif}}
		for i, costs := range []comparison{l.advancingCosts(pair), l.checkingCosts(pair)} {
			what := fmt.Sprintf("`%s`, %d bytes, %s", name, size, [...]string{"`--advance`", "`recv --sequence`"}[i])
			l.report.figure(what+" (ns a frame)", costs)
			l.report.target(what, costs.pairedRatio(0, pair[1].name), " × the released VDIF's time", atMost(1.05))
		}
	}
}

func (l *lab) advancingCosts(specimens []specimen) comparison {
	var field []contender
	inputs := map[string]capture{}
	for _, s := range specimens {
		field = append(field, contender{s.name, s.program, "--no-direct --advance " + s.rule})
		inputs[s.name] = l.writeCapture(len(s.pass), func(n int) pcap.Datagram { return s.pass[n] })
	}
	return l.inTurn("--advance", field, func(c contender) (outcome, error) {
		input := inputs[c.name]
		spent, err := l.sendCost(card.Options{Mode: card.Instant}, c, input.path, input.datagrams)
		return outcome{values: []float64{spent.own}}, err
	})[0]
}

func (l *lab) checkingCosts(specimens []specimen) comparison {
	packets := l.frames(400_000)
	var field []contender
	feeds := map[string]string{}
	for _, s := range specimens {
		field = append(field, contender{s.name, s.program, "--no-direct --sequence " + s.rule})
		kept := len(s.pass[0].Payload) // lidars have fields at the end
		if kept > 1472 {
			kept = 256
		}
		feeds[s.name] = l.headersOf(packets+setUpPackets, kept, l.looped(s))
		defer os.Remove(feeds[s.name])
	}
	return l.inTurn("--sequence", field, func(c contender) (outcome, error) { return l.receiveCost(c, feeds[c.name], packets) })[0]
}

// looped gives packet n of a specimen's endless stream. It must be asked in order.
func (l *lab) looped(s specimen) func(n int) pcap.Datagram {
	rule, err := format.ParseRule(s.rule)
	testenv.Must(l.t, err)
	planner := loop.NewPlanner([]stream.Rule{rule})
	for i := range s.pass {
		planner.Observe(&s.pass[i])
	}
	plan, err := planner.Plan()
	testenv.Must(l.t, err)
	var body []pcap.Datagram
	var recipes []loop.Recipe
	for i, d := range s.pass {
		if role, recipe := plan.Place(uint64(i), &d); role == loop.Body {
			d.Src, d.Dst = receiver, netip.MustParseAddrPort(telescopeEndpoint)
			body, recipes = append(body, d), append(recipes, recipe)
		}
	}
	return func(n int) pcap.Datagram {
		i := n % len(body)
		plan.Advance(recipes[i], body[i].Payload, nil, 1)
		return body[i]
	}
}
