package main

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

// measureRawLoad loads the same VDIF frames from a pcap and from a raw recording.
func measureRawLoad(l *lab) {
	const fps, headerSize, noise = 25_600, 32, 1.05
	bytes := gigabyte / 2
	if l.quick {
		bytes /= 10
	}
	for _, size := range []int{96, 1056, 8032} {
		frame := func(n int) pcap.Datagram {
			payload := streamgen.VDIF{FPS: fps, FirstFrame: n, DataSize: size - headerSize}.Datagrams(1)[0].Payload
			return pcap.Datagram{Time: capgen.Start.Add(steady(fps)(n)), Src: sender, Dst: receiver, Payload: payload}
		}
		captured := l.writeCapture(bytes/(size+64), frame)
		asPcap, asRaw := l.ours.with("--duration 20ms"), l.ours.with(fmt.Sprintf("--duration 20ms --split vdif:fps=%d", fps))
		asPcap.name, asRaw.name = l.ours.name, l.ours.name+" --split vdif"
		files := map[string]capture{asPcap.name: captured, asRaw.name: l.writeRaw(captured, frame)}
		what := fmt.Sprintf("Loading %d VDIF frames of %d bytes", captured.datagrams, size)
		results := l.inTurn(what, []contender{asPcap, asRaw}, func(c contender) (outcome, error) {
			d, err := l.deliver(c, job{kind: flat, capture: files[c.name], passes: 1}, probe{times: true})
			if err != nil {
				return outcome{}, err
			}
			return outcome{[]float64{d.secondsToFirst()}, l.summaryOf(d.stdout).Packets, d.count}, nil
		})
		l.report.figure(what+" (s to the first packet)", results[0])
		l.report.target(what+": raw", results[0][1].median()/results[0][0].median(), " × the time of pcap", atMost(noise))
	}
}

// writeRaw writes the payloads of a capture end to end.
func (l *lab) writeRaw(c capture, nth func(n int) pcap.Datagram) capture {
	c.path, c.fileBytes = filepath.Join(l.t.TempDir(), "frames"), int64(c.datagrams*c.size)
	file, err := os.Create(c.path)
	testenv.Must(l.t, err)
	defer file.Close()
	out := bufio.NewWriterSize(file, 1<<20) // as for a capture: small writes leave pages that cost more to map
	for n := range c.datagrams {
		_, _ = out.Write(nth(n).Payload) // Flush reports it
	}
	testenv.Must(l.t, out.Flush())
	testenv.Must(l.t, file.Sync()) // or the kernel would write it back during a run
	return c
}
