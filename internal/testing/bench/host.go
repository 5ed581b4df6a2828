package main

import (
	"fmt"
	"net"
	"os/exec"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// These parts give the sender both CPUs.

func (l *lab) onBothCPUs(words ...string) *exec.Cmd {
	return l.bounded("taskset", append([]string{"-c", fmt.Sprint(l.senderCPU, ",", l.receiverCPU)}, words...)...)
}

// discarded runs a contender into a link whose far end discards, and returns its summary.
func (l *lab) discarded(c contender, j job) (s summary) {
	near, err := netlink.LinkByName(l.link.Near.Name)
	testenv.Must(l.t, err)
	nobody := net.HardwareAddr{2, 0, 0, 0, 0, 0x99}
	testenv.Must(l.t, netlink.NeighSet(&netlink.Neigh{
		LinkIndex: near.Attrs().Index, State: netlink.NUD_PERMANENT, IP: receiver.Addr().AsSlice(), HardwareAddr: nobody,
	}))
	testenv.Run(l.t, l.onBothCPUs(c.command(j)...)).Expect(0).Summary(&s)
	return s
}

func measureThreads(l *lab) {
	const what = "One flow of SPEAD with `--advance`, 8,264 bytes, into a link that discards"
	one := l.ours.with("--advance spead --duration " + l.length(flatOutLength).String())
	one.name = l.ours.name
	j := job{kind: flat, capture: l.antenna(loopDatagrams / 2)}
	rates := l.inTurn(what, []contender{one.with("--threads 2"), one}, func(c contender) (outcome, error) {
		return outcome{values: []float64{l.discarded(c, j).PPS / 1e6}}, nil
	})[0]
	l.report.figure(what+" (Mpps)", rates)
	l.report.target("One flow on two threads", rates.pairedRatio(0, one.name), " × one thread", atLeast(1.7))
}

func measureBusyHost(l *lab) {
	const busyProcesses = 4
	length, file := l.length(3*time.Second), l.loop(pacedSize, 1)
	field := []contender{l.ours.with("--duration " + length.String())}
	for _, pps := range []int{1000, 10_000, 50_000} {
		what := fmt.Sprintf("Packets sent in %v beside four busy processes, at %d pps", length, pps)
		shares := l.inTurn(what, field, func(c contender) (outcome, error) {
			for range busyProcesses {
				busy := l.onBothCPUs("sh", "-c", "while :; do :; done")
				testenv.Must(l.t, busy.Start())
				defer func() {
					_ = busy.Process.Kill()
					_ = busy.Wait()
				}()
			}
			sent := l.discarded(c, job{kind: paced, capture: file, pps: pps}).Packets
			return outcome{values: []float64{100 * float64(sent) / (float64(pps) * length.Seconds())}}, nil
		})[0]
		l.report.figure(what+" (%)", shares)
		l.report.target(what+", the worst round", shares[0].lowest(), "%", atLeast(99))
	}
}
