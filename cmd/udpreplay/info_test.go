package main

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

func infoOf(t *testing.T, args ...string) testenv.Result {
	t.Helper()
	return testenv.Run(t, testenv.Udpreplay(t, append([]string{"info"}, args...)...))
}

func expectInInfo(t *testing.T, result testenv.Result, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(result.Stdout, text) {
			t.Errorf("want %q in\n%s", text, result.Stdout)
		}
	}
}

func TestInfoOfTheSample(t *testing.T) {
	cmd := testenv.Udpreplay(t, "info", "testdata/sample.pcap")
	cmd.Dir = testenv.Root()
	result := testenv.Run(t, cmd).Expect(0)
	expectInInfo(t, result, "150, of 100 bytes each", "800 kb/s, 1 kpps", "127.0.0.1:8888",
		"149ms, from 2023-11-14 22:13:20 UTC", "1ms at the longest", "128 or more", "19.34 KiB to replay", "800 kb/s │████")
}

func TestInfoJSONFromACompressedPipeAndAFile(t *testing.T) {
	datagrams := capgen.Numbered(100, 125)
	for i := range 10 {
		datagrams[i].Dst = netip.MustParseAddrPort("127.0.0.1:9")
	}
	file := capgen.Plain.Append(capgen.Plain.Bytes(capgen.Records(datagrams[:50])...), capgen.Record{Frame: capgen.EthernetOf(0x0806, nil)})
	cmd := testenv.Udpreplay(t, "info", "--json", "--match", "dst=:8888", "--skip", "5", "--limit", "80", "-",
		capgen.Write(t, datagrams[50:]))
	cmd.Stdin = bytes.NewReader(capgen.Compressions[0].Bytes(t, file))
	result := testenv.Run(t, cmd).Expect(0)
	result.Summary(new(infoSummary))
	expectInInfo(t, result, `"name":"standard input","format":"pcap","compression":"gzip","links":["Ethernet"],"records":51`,
		`"packets":80,"bytes":10000`, `"pps":1000,"mbps":1,`, `"seconds":0.079,`, `"mtu":153`, `"dst":"127.0.0.1:8888"`,
		`"skipped":16,"skipped_by_reason":{"before_skip":5,"not_matched":10,"not_udp":1}`)
}

func TestInfoOfAFileOnStandardInput(t *testing.T) {
	file, err := os.Open(capgen.Write(t, capgen.Numbered(3, 0)))
	testenv.Must(t, err)
	defer file.Close()
	cmd := testenv.Udpreplay(t, "info", "-")
	cmd.Stdin = file
	expectInInfo(t, testenv.Run(t, cmd).Expect(0), "3, of 0 bytes each", "pps │█")
}

func TestInfoOfBadInput(t *testing.T) {
	good := capgen.Plain.Bytes(capgen.Records(capgen.Numbered(3, 100))...)
	damaged := capgen.File(t, append(slices.Clone(good), bytes.Repeat([]byte{0xff}, 99)...))
	infoOf(t).Expect(exitUsage, "name a capture")
	infoOf(t, "--match", "port=1", damaged).Expect(exitUsage, "dst=:7148")
	infoOf(t, "--split", "0", damaged).Expect(exitUsage, "or a size")
	infoOf(t, "absent\x1b.pcap").Expect(exitFailed, `open absent\x1b.pcap: no such file`)
	infoOf(t, damaged).Expect(exitFailed, damaged, "byte offset 498", "--salvage")
	expectInInfo(t, infoOf(t, "--salvage", damaged).Expect(0, "byte offset 498"), "3, of 100", "1 packet: damaged")
	infoOf(t, capgen.File(t, good[:400])).Expect(0, "cut off")
	infoOf(t, capgen.File(t, good[:24])).Expect(exitFailed, "capture.pcap: it holds no packets")
	infoOf(t, "--match", "src=::1", capgen.File(t, good)).Expect(exitFailed, "3 packets: not chosen by --match")
}

func TestInfoEndsAtASignalWhileItWaitsForAPipe(t *testing.T) {
	cmd := testenv.Udpreplay(t, "info", "-")
	pipe, err := cmd.StdinPipe()
	testenv.Must(t, err)
	process := testenv.Start(t, cmd)
	// More than a pipe holds, so info is reading once this returns.
	_, err = pipe.Write(capgen.Plain.Bytes(capgen.Records(capgen.Numbered(300, 8000))...))
	testenv.Must(t, err)
	process.Signal(syscall.SIGINT)
	process.Wait().Expect(exitSignalled + int(syscall.SIGINT))
}

func TestInfoFindsFormatGapsAndMergedRecords(t *testing.T) {
	const frameSize = 1056
	frames := capgen.Numbered(41, 0)
	for i := range frames {
		frames[i].Payload = make([]byte, frameSize) // VDIF: the second, the frame number and the length
		for word, value := range []uint32{1000, uint32(i), frameSize / 8} {
			binary.LittleEndian.PutUint32(frames[i].Payload[4*word:], value)
		}
	}
	frames = slices.Delete(frames, 20, 21)
	expectInInfo(t, infoOf(t, capgen.Write(t, frames)).Expect(0), "VDIF, from 1 source", "--advance vdif:fps=N", "1 packet missing")

	var merged []pcap.Datagram
	for pair := range slices.Chunk(frames, 2) {
		pair[0].Payload = append(pair[0].Payload, pair[1].Payload...)
		merged = append(merged, pair[0])
	}
	path := capgen.Write(t, merged)
	expectInInfo(t, infoOf(t, "--json", "--split", "off", path).Expect(0, "--split vdif"), `"packets":20`, `"missing":1`, `"split":"vdif"`)
	split := infoOf(t, "--split", "vdif", path).Expect(0)
	expectInInfo(t, split, "40, of 1056 bytes")
	if split.Stderr != "" {
		t.Errorf("it still warns: %s", split.Stderr)
	}
}
