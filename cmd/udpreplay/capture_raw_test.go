package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

func rawVDIF(steps int) (file []byte) {
	for _, d := range (streamgen.VDIF{FPS: 250, FirstFrame: 230}).Datagrams(steps) {
		file = append(file, d.Payload...)
	}
	return file
}

func TestRawRecordingLoopsAtItsOwnPace(t *testing.T) {
	t.Parallel()
	path := capgen.File(t, rawVDIF(10))
	testenv.Run(t, testenv.Udpreplay(t, "--write", os.DevNull, "--force", path)).Expect(1, "give --split vdif")
	testenv.Run(t, testenv.Udpreplay(t, "--advance=vdif:fps=250", path)).Expect(1, "give --split vdif:fps=250")
	for _, input := range []string{path, "-"} {
		written := filepath.Join(t.TempDir(), "out.pcap")
		cmd := testenv.Udpreplay(t, "--split=vdif", "--advance=vdif:fps=250", "--use-timestamps", "--repeat=3", "--write", written, input)
		cmd.Stdin = bytes.NewReader(rawVDIF(10))
		testenv.Run(t, cmd).Expect(0)
		capture, err := pcap.Open(pcap.Options{}, written)
		testenv.Must(t, err)
		var payloads []byte
		var times []time.Time
		_, err = capture.Read(t.Context(), func(d *pcap.Datagram) error {
			payloads, times = append(payloads, d.Payload...), append(times, d.Time)
			return nil
		})
		testenv.Must(t, err)
		want := rawVDIF(30)
		if len(payloads) != len(want) || !bytes.Equal(payloads[29*96:][:32], want[29*96:][:32]) {
			t.Fatalf("%s: %d bytes, which do not end in the 30th frame", input, len(payloads))
		}
		if span := times[29].Sub(times[0]); span != 29*4*time.Millisecond {
			t.Errorf("%s: 30 frames at 250 a second span %v", input, span)
		}
	}
}

func TestRecvExpectsARawRecording(t *testing.T) {
	t.Parallel()
	path := capgen.File(t, rawVDIF(30))
	start := func(_ int, cmd *exec.Cmd) *testenv.Process { return testenv.Start(t, cmd) }
	_, got := sendFlatOut(t, start, []string{"--split=vdif", "--expect", path}, []string{"--split=96", path})
	if got.Packets != 30 || got.Missing != 0 {
		t.Errorf("received %+v", got)
	}
}

func TestWriteSparesARawRecordingInTheFolder(t *testing.T) {
	t.Parallel()
	path := capgen.File(t, rawVDIF(30))
	testenv.Run(t, testenv.Udpreplay(t, "--split=vdif", "--force", "--write", path, filepath.Dir(path))).Expect(2, "replace the capture")
}
