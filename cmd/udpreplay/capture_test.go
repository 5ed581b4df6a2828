package main

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

func TestFromAndUntilTakeEveryFormOfTime(t *testing.T) {
	for _, from := range []string{"100ms", "22:13:20.1", "23:13:20.1+01:00", "2023-11-14 22:13:20.1 UTC", "2023-11-14T22:13:20.1",
		"2023-11-14T17:13:20.1-05:00", "@1700000000.1"} {
		var got infoSummary
		testenv.Run(t, testenv.Udpreplay(t, "info", "--json", "--from", from, "--until", "0.12s", samplePath)).Expect(0).Summary(&got)
		if got.Packets != 20 || got.SkippedByReason["before_from"] != 100 || got.SkippedByReason["after_until"] != 30 {
			t.Errorf("%s: %d packets and %v", from, got.Packets, got.SkippedByReason)
		}
	}
}

func TestInfoShowsAHeaderOnlyCapture(t *testing.T) {
	records := capgen.Records(capgen.Numbered(10, 1000))
	for i, r := range records {
		records[i].Frame, records[i].Lost = r.Frame[:64], len(r.Frame)-64
	}
	path := capgen.File(t, capgen.Plain.Bytes(records...))
	text := testenv.Run(t, testenv.Udpreplay(t, "info", path)).Expect(1, "--pad")
	if !strings.Contains(text.Stdout, "127.0.0.1:8888  10       1000  8 Mb/s") {
		t.Errorf("info prints\n%s", text.Stdout)
	}
	var got infoSummary
	testenv.Run(t, testenv.Udpreplay(t, "info", "--json", path)).Summary(&got)
	if got.Packets != 0 || got.WithPad.Bytes != 10_000 || len(got.WithPad.Flows) != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestWriteSparesTheCapturesOfAFolder(t *testing.T) {
	capture := capgen.Write(t, capgen.Numbered(3, 10))
	folder := filepath.Dir(capture)
	testenv.Must(t, os.WriteFile(folder+"/notes", []byte("no capture"), 0o644))
	testenv.Run(t, testenv.Udpreplay(t, "--write", capture, "--force", folder)).Expect(2, "would replace the capture itself")
	testenv.Run(t, testenv.Udpreplay(t, "--speed", "2", "--write", folder+"/notes", "--force", folder)).Expect(0, "holds 1 capture",
		"2 times the captured speed")
}

func TestUseDestinationWithHostNamesTheMap(t *testing.T) {
	testenv.Run(t, testenv.Udpreplay(t, "--use-destination", "--host", "localhost", samplePath)).Expect(2, "--map '*=localhost'")
}

func TestSlowPipeNamesTheFlag(t *testing.T) {
	cmd := testenv.Udpreplay(t, "--write", os.DevNull, "--force", "-")
	pipe, err := cmd.StdinPipe()
	testenv.Must(t, err)
	defer pipe.Close()
	testenv.Start(t, cmd).Await("--unbuffered")
}

func TestAnUnbufferedPipeHoldsNoRawFramesBack(t *testing.T) {
	vdif := streamgen.VDIF{FPS: 1000, DataSize: 1000}.Datagrams(4)
	for split, frames := range map[string][]pcap.Datagram{
		"vdif": vdif, "1032": vdif, "vita49": streamgen.VITA49{ContextEvery: 2}.Datagrams(4), "mpegts": streamgen.MPEGTS{}.Datagrams(1),
	} {
		t.Run(split, func(t *testing.T) {
			t.Parallel()
			sink := testenv.Listen(t, "127.0.0.1:0")
			cmd := testenv.Udpreplay(t, "--port", sink.Port(), "--split", split, "--unbuffered", "-")
			pipe, err := cmd.StdinPipe()
			testenv.Must(t, err)
			running := testenv.Start(t, cmd)
			for _, frame := range frames {
				_, err := pipe.Write(frame.Payload)
				testenv.Must(t, err)
			}
			for i, got := range sink.Take(len(frames)) {
				if !bytes.Equal(got.Payload, frames[i].Payload) {
					t.Errorf("frame %d differs", i)
				}
			}
			testenv.Must(t, pipe.Close())
			running.Wait().Expect(0)
		})
	}
}

func TestASocketForEachSource(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	sink, sources := testenv.Listen(t, "127.0.0.1:8888"), []string{"10.0.0.1:2368", "10.0.0.2:2368", "10.0.0.2:2369", "10.0.0.3:8888"}
	datagrams := capgen.Numbered(40, 100)
	for i := range datagrams {
		datagrams[i].Src = netip.MustParseAddrPort(sources[i%4])
	}
	path := capgen.Write(t, datagrams)
	// A * stands for any other port than the captured one.
	for flags, want := range map[string]string{
		"--use-source":                            "10.0.0.1:2368 10.0.0.2:2368 10.0.0.2:2369 10.0.0.3:8888",
		"--bind 10.0.0.0/24=127.5.0.0/24":         "127.5.0.1:2368 127.5.0.2:2368 127.5.0.2:2369 127.5.0.3:8888",
		"--bind *=127.0.0.1 --threads 3":          "127.0.0.1:2368 127.0.0.1:* 127.0.0.1:2369 127.0.0.1:*",
		"--bind :2369=127.0.0.7:777 --use-source": "10.0.0.1:2368 10.0.0.2:2368 127.0.0.7:777 10.0.0.3:8888",
		"--bind :2369=127.0.0.7 --bind 127.0.0.9": "127.0.0.9:* 127.0.0.9:* 127.0.0.7:2369 127.0.0.9:*",
	} {
		replayJSON(t, testenv.Udpreplay(t, append(strings.Fields(flags), path)...), 0)
		for _, got := range sink.Take(len(datagrams)) {
			source := got.Src.String()
			if port := got.Src.Port(); port != datagrams[got.Number()].Src.Port() && port != 777 {
				source = got.Src.Addr().String() + ":*"
			}
			if source != strings.Fields(want)[got.Number()%4] {
				t.Fatalf("%s: packet %d came from %v", flags, got.Number(), got.Src)
			}
		}
	}
	testenv.NewLink(t, 0, 1500)
	for flags, cause := range map[string]string{
		"--bind 10.9.9.9=127.0.0.2":                    "maps no source",
		"--use-source --host ::1":                      "another address family",
		"--bind *=127.0.0.2 --host 239.1.1.1 -i near0": "loopback address",
	} {
		testenv.Run(t, testenv.Udpreplay(t, append(strings.Fields(flags), path)...)).Expect(1, cause)
	}
	sink.Take(0)
}

func TestSpaceBarPauses(t *testing.T) {
	keys, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		testenv.Missing(t, "pseudo-terminals")
	}
	defer keys.Close()
	testenv.Must(t, unix.IoctlSetPointerInt(int(keys.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keys.Fd()), unix.TIOCGPTN)
	testenv.Must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	testenv.Must(t, err)
	defer terminal.Close()

	sink := testenv.Listen(t, "127.0.0.1:0")
	cmd := testenv.Udpreplay(t, "--port", sink.Port(), "--pps", "200", "--duration", "1m", "--json", "100")
	cmd.Stdin, cmd.SysProcAttr = terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	sender := testenv.Start(t, cmd)
	sink.Await(1)
	for _, answer := range []string{"paused;", "resumed"} {
		_, err = keys.WriteString("x ")
		testenv.Must(t, err)
		sender.Await(answer)
		time.Sleep(50 * time.Millisecond)
	}
	sender.Signal(syscall.SIGINT)
	var got replaySummary
	sender.Wait().Expect(130, "it was paused for").Summary(&got)
	settings, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
	testenv.Must(t, err)
	if got.PausedSeconds == 0 || settings.Lflag&unix.ECHO == 0 {
		t.Errorf("got %+v, and the terminal has %+v", got, settings)
	}
}
