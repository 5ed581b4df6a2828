package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/pcap"
)

// measureDescribed holds each described format against VDIF of the same size in a release that read that with Go.
func measureDescribed(l *lab) {
	const steps, checkedBytes, sentPackets = 128, 200e6, 4_000_000
	released := os.Getenv("UDPREPLAY_BENCH_RELEASED")
	if released == "" {
		l.report.note("Described formats are not measured: set UDPREPLAY_BENCH_RELEASED to the path of release 7cdc29b.")
		return
	}
	userTime := func(c contender) (outcome, error) {
		cmd := l.pinned(l.senderCPU, append([]string{c.program}, strings.Fields(c.template)...)...)
		if text, err := cmd.CombinedOutput(); err != nil {
			return outcome{}, fmt.Errorf("%w: %s", err, text)
		}
		return outcome{values: []float64{cmd.ProcessState.UserTime().Seconds() * 1e3}}, nil
	}
	for _, name := range format.DescribedNames() {
		own := streamgen.Instrument{Format: name}.Datagrams(steps)[:steps]
		if name == "vdif" || name == "psr" { // their other sources would leave few steps
			own = streamgen.Instrument{Format: name, Parameters: map[string]string{"vdif": "data-threads=1", "psr": "channels=24"}[name]}.Datagrams(steps)
		}
		size := len(own[0].Payload)
		var sends, checks []contender
		for _, side := range []struct {
			name, program, rule string
			packets             []pcap.Datagram
		}{
			{"udpreplay, " + name, l.ours.program, name, own},
			{"released, vdif", released, "vdif", streamgen.VDIF{FPS: steps / 2, DataSize: (size - 32) / 8 * 8}.Datagrams(steps)},
		} {
			pass := l.writeCapture(steps, func(n int) pcap.Datagram { return side.packets[n] })
			looped := filepath.Join(l.t.TempDir(), "looped.pcap")
			loops := func(packets int, into string) contender {
				return contender{side.name, side.program,
					fmt.Sprintf("-q --advance %s --repeat %d --force --write %s %s", side.rule, max(l.frames(packets)/steps, 1), into, pass.path)}
			}
			if _, err := userTime(loops(checkedBytes/size, looped)); err != nil {
				l.t.Fatal(err)
			}
			sends = append(sends, loops(sentPackets, os.DevNull))
			checks = append(checks, contender{side.name, side.program, "info" + strings.Repeat(" "+looped, 10)})
		}
		for i, field := range [][]contender{sends, checks} {
			what := fmt.Sprintf("`%s`, %d bytes, %s", name, size, [...]string{"advancing into /dev/null", "checking in `info`"}[i])
			costs := l.inTurn(what, field, userTime)[0]
			l.report.figure(what+" (ms of user time)", costs)
			l.report.target(what, costs.pairedRatio(0, field[1].name), " × the released VDIF's time", atMost(1.05))
		}
	}
}
