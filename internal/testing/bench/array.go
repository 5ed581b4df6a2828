package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

// antenna makes a capture of one F-engine, with two packets of 8,264 bytes in each step.
func (l *lab) antenna(steps int) capture {
	packets := streamgen.Instrument{Format: "feng", Parameters: "antennas=1"}.Datagrams(steps)
	return l.writeCapture(len(packets), func(n int) pcap.Datagram {
		packets[n].Src, packets[n].Dst = sender, receiver
		return packets[n]
	})
}

// measureArray plays 64 antennas on 16 destinations, cloned from one of 0.5 MB. The peers can
// neither clone nor advance, so they loop one step of the same array unchanged.
func measureArray(l *lab) {
	const what = "A live array: 1,024 cloned sources with `--advance spead`, 8,264 bytes, to 16 destinations"
	clones := fmt.Sprintf("--clone engine=0-63 --clone channel=0-240/16,to=%v+%d ", receiver.Addr(), groups-1)
	step := l.antenna(1)
	written := filepath.Join(l.t.TempDir(), "array.pcap")
	testenv.Run(l.t, l.bounded(l.udpreplay, strings.Fields("--use-destination --write "+written+" "+clones+step.path)...)).Expect(0)
	cloned, err := pcap.Open(pcap.Options{}, written)
	testenv.Must(l.t, err)
	var packets []pcap.Datagram
	_, err = cloned.Read(l.t.Context(), func(d *pcap.Datagram) error {
		packets = append(packets, pcap.Datagram{Time: d.Time, Src: sender, Dst: d.Dst, Payload: slices.Clone(d.Payload)})
		return nil
	})
	testenv.Must(l.t, err)
	whole := l.writeCapture(len(packets), func(n int) pcap.Datagram { return packets[n] })

	const steps = 32
	ours, array := l.ours.with("--advance spead"), job{kind: spread, capture: l.antenna(steps), passes: 1}
	ours.template = strings.Replace(ours.template, "{file}", clones+"{file}", 1)
	array.capture.datagrams = steps * len(packets)
	rates := l.flatOutEach(what, append([]contender{ours}, l.field(spread)[1:]...), func(c contender) job {
		if c == ours {
			return array
		}
		return job{kind: spread, capture: whole}
	}, probe{})
	l.report.figure(what+" (Mpps)", rates)
	l.report.target(what, rates.leadOver(l.tcpreplay.name, skaName), " × the faster of tcpreplay and "+skaName, atLeast(1.35))

	const memory = "Peak memory of 1,024 clones of an antenna of 0.5 MB"
	peaks := l.compare(memory, []contender{ours}, array, probe{memory: true},
		func(d delivery) []float64 { return []float64{d.peakBytes / mebibyte} })[0]
	l.report.figure(memory+" (MiB)", peaks)
	l.report.target(memory, peaks[0].highest(), " MiB", atMost(64))
}
