package main

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestRecordingsOfReleasesPlayWhole(t *testing.T) {
	testenv.WithEachRelease(t, func(t *testing.T, released string) {
		datagrams := capgen.Numbered(40, 1000)
		capture, folder := capgen.Write(t, datagrams), t.TempDir()
		written, recorded := filepath.Join(folder, "written.pcap"), filepath.Join(folder, "recorded.pcap")
		testenv.Run(t, exec.Command(released, "--write", written, capture)).Expect(0)
		receiver := testenv.Start(t, exec.Command(released, "recv", "--write", recorded, "--count", strconv.Itoa(len(datagrams)), "127.0.0.1:0"))
		port := regexp.MustCompile(`127\.0\.0\.1:(\d+)`).FindStringSubmatch(receiver.Await("ready: "))[1]
		testenv.Run(t, exec.Command(released, "--host", "127.0.0.1", "--port", port, capture)).Expect(0)
		receiver.Wait().Expect(0)

		for _, file := range []string{written, recorded} {
			sink := testenv.Listen(t, "127.0.0.1:0")
			var totals struct{ Packets, Skipped int }
			testenv.Run(t, testenv.Udpreplay(t, "--json", "--host", "127.0.0.1", "--port", sink.Port(), file)).Expect(0).Summary(&totals)
			if totals.Packets != len(datagrams) || totals.Skipped != 0 {
				t.Fatalf("%s: %+v", file, totals)
			}
			for i, arrival := range sink.Take(len(datagrams)) {
				if !bytes.Equal(arrival.Payload, datagrams[i].Payload) {
					t.Fatalf("%s: payload %d differs", file, i)
				}
			}
		}
	})
}
