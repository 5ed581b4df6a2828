package main

import (
	"bytes"
	"encoding/binary"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

// writeTenPasses returns the path of a capture of what a replay would send.
func writeTenPasses(t *testing.T, capture []pcap.Datagram, flags ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "looped.pcap")
	args := append([]string{"--repeat", "10", "--write", path, capgen.Write(t, capture)}, flags...)
	testenv.Run(t, testenv.Udpreplay(t, args...)).Expect(0)
	return path
}

func payloadsInFile(t *testing.T, path string) (payloads [][]byte) {
	t.Helper()
	for _, d := range recordedDatagrams(t, path) {
		payloads = append(payloads, d.Payload)
	}
	return payloads
}

func expectLiveStream(t *testing.T, got [][]byte, live []pcap.Datagram) {
	t.Helper()
	if len(got) != len(live) {
		t.Fatalf("%d datagrams, but a live sender has %d", len(got), len(live))
	}
	for i, d := range live {
		if !bytes.Equal(got[i], d.Payload) {
			t.Fatalf("datagram %d is\n%x, but a live sender's is\n%x", i, got[i], d.Payload)
		}
	}
}

func TestTsharkSeesOneUnbrokenRTPStream(t *testing.T) {
	tshark := testenv.Program(t, "tshark", "tshark")
	// 20 ms of audio in each packet. Both fields wrap in the third pass.
	capture := streamgen.RTP{FirstNumber: 1<<16 - 120, FirstTimestamp: 1<<32 - 120*160, DataSize: 160}.Datagrams(50)
	analyse := func(flags ...string) string {
		path := writeTenPasses(t, capture, append(flags, "--pps", "50")...)
		return testenv.Run(t, exec.Command(tshark, "-r", path, "-d", "udp.port==8888,rtp", "-q", "-z", "rtp,streams")).Expect(0).Stdout
	}
	// Packets, lost, three gaps and three jitters in ms, and no mark under "Problems?".
	unbroken := regexp.MustCompile(`(?m)0x00001000 +g711U +500 +0 \(0\.0%\)( +20\.000){3}( +0\.000){3} *$`)
	if report := analyse("--advance", "rtp"); !unbroken.MatchString(report) || strings.Count(report, "g711U") != 1 {
		t.Errorf("tshark reports:\n%s", report)
	}
	if report := analyse(); !regexp.MustCompile(`(?m)g711U +500 .* X *$`).MatchString(report) {
		t.Errorf("without --advance, tshark should see a problem:\n%s", report)
	}
}

func TestDecodersFindNoSeamInMPEGTS(t *testing.T) {
	ffmpeg, tshark := testenv.Program(t, "ffmpeg", "ffmpeg"), testenv.Program(t, "tshark", "tshark")
	file := filepath.Join(t.TempDir(), "video.ts")
	testenv.Run(t, exec.Command(ffmpeg, append(strings.Fields(
		"-v error -f lavfi -i testsrc=size=160x120:rate=25:duration=1.2 -f lavfi -i sine=sample_rate=48000:duration=1.2 -c:v mpeg2video -bf 2 -c:a mp2"), file)...)).Expect(0)
	video, err := os.ReadFile(file)
	testenv.Must(t, err)
	complaint := regexp.MustCompile(`.*(\[(warning|error)\]|Continuity check failed|timestamp discontinuity).*`)
	for _, protocol := range []string{"mp2t", "rtp"} {
		var capture []pcap.Datagram
		var header []byte
		for cells := range slices.Chunk(video, 7*188) {
			if n := len(capture); protocol == "rtp" {
				header = binary.BigEndian.AppendUint64([]byte{0x80, 33, 0, byte(n)}, uint64(90*n)<<32|7)
			}
			d := capgen.Nth(len(capture), nil)
			d.Payload = slices.Concat(header, cells)
			capture = append(capture, d)
		}
		complaints := func(flags ...string) (fromFFmpeg, fromTshark string) {
			path := writeTenPasses(t, capture, flags...)
			var looped []byte
			for _, payload := range payloadsInFile(t, path) {
				looped = append(looped, payload[len(header):]...)
			}
			testenv.Must(t, os.WriteFile(file, looped, 0o644))
			// ffmpeg works around a seam, and mentions that only in its debugging output.
			log := testenv.Run(t, exec.Command(ffmpeg, "-v", "level+debug", "-i", file, "-fps_mode", "passthrough", "-f", "null", "-")).Expect(0).Stderr
			return strings.Join(complaint.FindAllString(log, -1), "\n"),
				testenv.Run(t, exec.Command(tshark, "-r", path, "-d", "udp.port==8888,"+protocol, "-Y", "mp2t.cc.drop || !mp2t")).Expect(0).Stdout
		}
		if fromFFmpeg, fromTshark := complaints("--advance", "mpegts"); fromFFmpeg+fromTshark != "" {
			t.Errorf("%s: ffmpeg says\n%s\nand tshark\n%s", protocol, fromFFmpeg, fromTshark)
		}
		if fromFFmpeg, fromTshark := complaints(); !strings.Contains(fromFFmpeg, "timestamp discontinuity") || fromTshark == "" {
			t.Errorf("%s: without --advance both should complain, but ffmpeg says %q and tshark %q", protocol, fromFFmpeg, fromTshark)
		}
	}
}

func TestAdvanceWritesWhatALiveSenderWould(t *testing.T) {
	for rule, sender := range map[string]streamgen.Sender{
		"spead":                   streamgen.SPEAD{Engines: 2, Groups: 4, PacketsPerHeap: 3, ItemsOnce: true, Start: true, Stop: true},
		"vdif":                    streamgen.VDIF{Threads: 3, FPS: 25, FirstFrame: 20, VTP: true},
		"codif":                   streamgen.CODIF{Threads: 2, Frames: 30},
		"psr:attoseconds":         streamgen.PSR{Blocks: 2, Interval: 3e17},
		"mpegts":                  streamgen.MPEGTS{InRTP: true},
		"vita49":                  streamgen.VITA49{Streams: 2, ContextEvery: 4, Ticks: 3e11},
		"u64be@10:count=u16be@18": streamgen.Messages{Counts: []uint16{1, 9, 0, 2}},
		"u32le@13":                streamgen.Counter{Offset: 13, Width: 4, LittleEndian: true, Stride: 5},
	} {
		t.Run(rule, func(t *testing.T) {
			expectLiveStream(t, payloadsInFile(t, writeTenPasses(t, sender.Datagrams(8), "--advance", rule)), sender.Datagrams(80))
		})
	}
}

func TestMergedRecordsAdvanceOnceSplit(t *testing.T) {
	sender := streamgen.SPEAD{PacketsPerHeap: 4}
	merged := streamgen.Merge(sender.Datagrams(8), 6)
	expectLiveStream(t, payloadsInFile(t, writeTenPasses(t, merged, "--split", "spead", "--advance", "spead")), sender.Datagrams(80))
}

func TestAdvanceRefusesBeforeItSends(t *testing.T) {
	frames := streamgen.VDIF{}.Datagrams(8)
	for _, c := range []struct {
		capture []pcap.Datagram
		rule    string
		status  int
		advice  string
	}{
		{frames, "vdif", 1, "pass vdif:fps=N"},
		{frames, "spead", 1, "no payload of the 8 is SPEAD"},
		{streamgen.Merge(frames, 4), "vdif:fps=1000", 1, "pass --split vdif"},
		{frames, "vdif:rate=1000", exitUsage, "it takes fps"},
	} {
		path := filepath.Join(t.TempDir(), "never.pcap")
		testenv.Run(t, testenv.Udpreplay(t, "--advance", c.rule, "--write", path, capgen.Write(t, c.capture))).Expect(c.status, c.advice)
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s left a file", c.rule)
		}
	}
}

func TestTheStopHeapEndsARunThatIsCutShort(t *testing.T) {
	sender := streamgen.SPEAD{PacketsPerHeap: 2, Start: true, Stop: true}
	capture := capgen.Write(t, sender.Datagrams(2))
	testenv.Binary(t) // built before any deadline is set
	stopItem := []byte{0x80, 6, 0, 0, 0, 0, 0, 2}
	for name, duration := range map[string]string{"duration": "300ms", "signal": "2m"} {
		t.Run(name, func(t *testing.T) {
			conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
			testenv.Must(t, err)
			defer conn.Close()
			testenv.Must(t, conn.SetReadDeadline(time.Now().Add(2*time.Minute)))
			port := strconv.Itoa(conn.LocalAddr().(*net.UDPAddr).Port)
			replay := testenv.Start(t, testenv.Udpreplay(t, "--advance", "spead", "--pps", "50", "--duration", duration,
				"--host", "127.0.0.1", "--port", port, capture))
			var got [][]byte
			for stopped := false; !stopped; {
				payload := make([]byte, 1500)
				n, err := conn.Read(payload)
				testenv.Must(t, err)
				if got = append(got, payload[:n]); name == "signal" && len(got) == 10 {
					replay.Signal(syscall.SIGINT)
				}
				stopped = bytes.Contains(payload, stopItem)
			}
			replay.Wait()
			last := len(got) - 1
			passes := max((last+2)/4, 1) // that were begun
			live := sender.Datagrams(2 * passes)
			expectLiveStream(t, got, append(live[:last:last], live[len(live)-1]))
		})
	}
}
