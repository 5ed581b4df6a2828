package main

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

const (
	flatOutLength = 700 * time.Millisecond
	bareGSO       = "bare GSO loop"
)

func (c capture) passesFor(length time.Duration, pps float64) int {
	return max(int(length.Seconds()*pps/float64(c.datagrams)+0.5), 2)
}

// flatOut compares delivered rates, in Mpps. The runs take equally long: each
// has as many passes as fit by the contender's last rate, at first a warm-up's.
func (l *lab) flatOut(what string, field []contender, j job, p probe) comparison {
	return l.flatOutEach(what, field, func(contender) job { return j }, p)
}

// flatOutEach is flatOut with a job for each contender.
func (l *lab) flatOutEach(what string, field []contender, jobOf func(contender) job, p probe) comparison {
	const warmUpDatagrams = 24 * loopDatagrams
	lastRate := map[contender]float64{}
	return l.inTurn(what, field, func(c contender) (outcome, error) {
		j := jobOf(c)
		if lastRate[c] == 0 {
			j.passes = max(warmUpDatagrams/j.capture.datagrams, 1)
			warmUp, err := l.deliver(c, j, p)
			if err != nil {
				return outcome{}, err
			}
			lastRate[c] = warmUp.pps
		}
		j.passes = j.capture.passesFor(l.length(flatOutLength), lastRate[c])
		d, err := l.deliver(c, j, p)
		lastRate[c] = d.pps
		return outcome{[]float64{d.pps / 1e6}, j.datagrams(), d.count}, err
	})[0]
}

func measureRate(l *lab) {
	blast := l.compiled("blast")
	var bars []group
	for _, size := range []int{64, 1400, 8192} {
		field := append(l.fieldFor(flat, size), bareLoop("bare sendmmsg loop", blast, 1), bareLoop(bareGSO, blast, 64))
		if size == 64 { // larger payloads fill a buffer before 64 segments do
			field = append(field, bareLoop(bareGSO+", 128 segments", blast, 128))
		}
		what := fmt.Sprintf("Delivered rate, %d bytes", size)
		rates := l.flatOut(what, field, job{kind: flat, capture: l.loop(size, 1)}, probe{})
		l.report.figure(what+" (Mpps)", rates)
		lead := 3.0
		if size == 8192 {
			lead = 2
		}
		l.report.target(what, rates.pairedRatio(0, l.tcpreplay.name), " × tcpreplay", atLeast(lead))
		l.report.target(what, rates.pairedRatio(0, bareGSO), " × the "+bareGSO, atLeast(0.9))
		bars = append(bars, group{fmt.Sprintf("%d bytes", size), rates})
	}
	l.drawRates(bars)
}

// measureJumbo takes the sizes that telescopes send. The count decides where in their pages
// the payloads of each pass lie, beside the kernel's copies of them.
func measureJumbo(l *lab) {
	advancing := l.ours.with("--advance u64le@0")
	field := []contender{l.ours, advancing, bareLoop(bareGSO, l.compiled("blast"), 64), l.tcpreplay}
	for _, size := range []int{5192, 8232, 8264} {
		for _, count := range []int{loopDatagrams, loopDatagrams - 1} {
			what := fmt.Sprintf("Delivered rate, %d packets of %d bytes", count, size)
			rates := l.flatOut(what, field, job{kind: flat, capture: l.numbered(count, size, 1, steady(1e6))}, probe{})
			l.report.figure(what+" (Mpps)", rates)
			l.report.target(what, rates.pairedRatio(0, bareGSO), " × the "+bareGSO, atLeast(1.25))
			if size == 8264 {
				l.report.target(what, rates.pairedRatio(0, l.tcpreplay.name), " × tcpreplay", atLeast(3.3))
			}
			l.report.target(what+", `--advance`", rates.pairedRatio(1, bareGSO), " × the "+bareGSO, atLeast(0.9))
		}
	}
}

func measureDestinations(l *lab) {
	regroup, xdp := l.ours.with("--regroup"), l.ours.with("--mode xdp")
	for _, size := range []int{1400, 8264} {
		what := fmt.Sprintf("Eight destinations in turn, %d bytes", size)
		field := slices.Insert(l.fieldFor(spread, size), 1, regroup, xdp)
		rates := l.flatOut(what, field, job{kind: spread, capture: l.loop(size, destinations)}, probe{})
		l.report.figure(what+" (Mpps)", rates)
		l.report.target(what+", `--regroup`", rates.pairedRatio(1, l.tcpreplay.name), " × tcpreplay", atLeast(2.5))
		if size == 1400 {
			l.report.target(what+", `--mode xdp`", rates.pairedRatio(2, l.tcpreplay.name), " × tcpreplay", atLeast(1.1))
		} else {
			l.report.target(what, rates.pairedRatio(0, l.tcpreplay.name), " × tcpreplay", atLeast(1.3))
		}
	}
}

// measureAdvance compares with the peers although they send each pass unchanged.
func measureAdvance(l *lab) {
	const bareGather = "bare gathering loop"
	for _, hosts := range []int{1, destinations} {
		what := fmt.Sprintf("`--advance spead`, 8,264 bytes, to %s", units.Count(hosts, "destination"))
		packets := streamgen.Instrument{Format: "feng", Parameters: "antennas=1"}.Datagrams(loopDatagrams / 2)
		file := l.writeCapture(len(packets), func(n int) pcap.Datagram {
			if hosts > 1 { // two heaps go to two destinations at once, so that no two packets in a row share one
				n = n&^3 | n&1<<1 | n&2>>1
			}
			packets[n].Src, packets[n].Dst = sender, destination(n/2%hosts)
			return packets[n]
		})
		bare := contender{bareGather, l.compiled("gather"), fmt.Sprint("[spread:] {host} {port} {size} {datagrams} ", hosts)}
		field := append([]contender{l.ours.with("--advance spead"), bare}, l.field(spread)[1:]...)
		rates := l.flatOut(what, field, job{kind: spread, capture: file}, probe{})
		l.report.figure(what+" (Mpps)", rates)
		l.report.target(what, rates.pairedRatio(0, bareGather), " × the "+bareGather, atLeast(0.95))
		if hosts > 1 {
			l.report.target(what, rates.leadOver(l.tcpreplay.name, skaName), " × the faster of tcpreplay and "+skaName, atLeast(1.35))
		}
	}
}

// measureRecv runs long enough that the socket's buffer is a small part of what is sent.
func measureRecv(l *lab) {
	const what = "`recv --gro` against a flat-out sender, 1400 bytes"
	endless := job{kind: flat, capture: l.loop(1400, 1), passes: 0}
	field := []contender{l.ours}
	rates := l.inTurn(what, field, func(c contender) (outcome, error) {
		var recv *testenv.Process
		l.link.AtFar(func() {
			recv = testenv.Start(l.t, l.pinned(l.receiverCPU, c.program, "recv",
				"--gro", "--json", "--idle", "300ms", strconv.Itoa(int(receiver.Port()))))
		})
		recv.Await("listening")
		var sent, received summary
		send := c.with("--duration " + l.length(2*time.Second).String())
		testenv.Run(l.t, l.pinned(l.senderCPU, send.command(endless)...)).Expect(0).Summary(&sent)
		recv.Wait().Summary(&received)
		return outcome{[]float64{received.PPS / 1e6}, sent.Packets, received.Packets}, nil
	})[0]
	l.report.figure(what+" (Mpps)", rates)
	l.report.target(what+", all rounds", float64(rates[0].sent-rates[0].received), " lost", atMost(0))
}
