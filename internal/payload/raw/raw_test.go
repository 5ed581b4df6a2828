package raw_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

func recording(datagrams []pcap.Datagram) (file []byte) {
	for _, d := range datagrams {
		file = append(file, d.Payload...)
	}
	return file
}

func optionsFor(t testing.TB, split string, advance ...string) (options pcap.Options) {
	t.Helper()
	rules, err := format.ParseRules(advance)
	testenv.Must(t, err)
	by, err := format.ParseSplit(split, rules...)
	testenv.Must(t, err)
	by.Apply(&options)
	return options
}

type result struct {
	datagrams []pcap.Datagram
	pcap.Report
	err error
}

func read(t testing.TB, options pcap.Options, paths ...string) (got result) {
	t.Helper()
	capture, err := pcap.Open(options, paths...)
	testenv.Must(t, err)
	got.Report, got.err = capture.Read(t.Context(), func(d *pcap.Datagram) error {
		got.datagrams = append(got.datagrams, pcap.Datagram{Time: d.Time, Dst: d.Dst, Payload: slices.Clone(d.Payload)})
		return nil
	})
	return got
}

func (r result) expect(t *testing.T, want []pcap.Datagram) result {
	t.Helper()
	if r.err != nil || !slices.EqualFunc(r.datagrams, want, func(a, b pcap.Datagram) bool { return bytes.Equal(a.Payload, b.Payload) }) {
		t.Fatalf("got %d datagrams and error %v, which are not the %d that were recorded", len(r.datagrams), r.err, len(want))
	}
	return r
}

func (r result) expectError(t *testing.T, text string) {
	t.Helper()
	if r.err == nil || !strings.Contains(r.err.Error(), text) {
		t.Errorf("the error is %v, want one with %q", r.err, text)
	}
}

// expectPace wants each group of so many datagrams to come that long after the one before.
func (r result) expectPace(t *testing.T, group int, step time.Duration) {
	t.Helper()
	for i, d := range r.datagrams {
		if got, want := d.Time.Sub(r.datagrams[0].Time), time.Duration(i/group)*step; d.Time.IsZero() || (got-want).Abs() > 50 {
			t.Fatalf("datagram %d comes after %v, want %v", i, got, want)
		}
	}
}

// transportStream has a PCR in every 30th cell from the 10th on, and a cell each 100 µs. Another program has a clock of its own.
func transportStream(cells, size int, firstTick uint64) (datagrams []pcap.Datagram) {
	var file []byte
	for i := range uint64(cells) {
		cell := append([]byte{0x47, 1, 0, 0x10 | byte(i&15)}, bytes.Repeat([]byte{0x47}, size-4)...)
		cell[min(188, size-1)] = byte(i)
		ticks := firstTick + 9*i
		if i%30 == 25 {
			cell[2], ticks = 1, 7*i
		}
		if i%15 == 10 {
			cell[3], cell[4], cell[5] = cell[3]|0x20, 7, 0x10
			binary.BigEndian.PutUint32(cell[6:], uint32(ticks>>1))
			binary.BigEndian.PutUint16(cell[10:], uint16(ticks&1)<<15|0x7e00)
		}
		file = append(file, cell...)
	}
	for payload := range slices.Chunk(file, 7*size) {
		datagrams = append(datagrams, pcap.Datagram{Payload: payload})
	}
	return datagrams
}

var recordings = []struct {
	name, split string
	sent        []pcap.Datagram
	group       int // datagrams that share a time; 0 if they have none
	step        time.Duration
}{
	{"VDIF", "vdif", streamgen.VDIF{Threads: 2, FirstSecond: 1e6, FirstFrame: 900, DataSize: 1000}.Datagrams(500), 2, time.Millisecond},
	{"VDIF like gzip", "vdif:fps=1000", streamgen.VDIF{FirstSecond: 0x088b1f}.Datagrams(20), 1, time.Millisecond},
	{"VTP", "vdif:fps=500", streamgen.VDIF{FPS: 500, VTP: true, Legacy: true, FirstSecond: 20}.Datagrams(20), 1, 2 * time.Millisecond},
	{"VDIF with no rate", "vdif", streamgen.VDIF{}.Datagrams(20), 0, 0},
	{"CODIF", "codif", streamgen.CODIF{Threads: 3, FirstFrame: 990}.Datagrams(20), 3, 27 * time.Millisecond},
	{"PSR", "psr:attoseconds", streamgen.PSR{Blocks: 2, DataSize: 300}.Datagrams(200), 2, 6_635_520},
	{"VITA 49", "vita49", streamgen.VITA49{Ticks: 1e9}.Datagrams(20), 1, time.Millisecond},
	{"SPEAD", "spead", streamgen.SPEAD{PacketsPerHeap: 3, ItemsOnce: true, DescriptorEvery: 4, Stop: true}.Datagrams(20), 0, 0},
	{"SPEAD with a rate", "spead:rate=4096000", streamgen.SPEAD{PacketsPerHeap: 4}.Datagrams(20), 1, 250 * time.Microsecond},
	{"RTP", "rtp", streamgen.RTP{}.Datagrams(20), 0, 0},
	{"LOFAR", "lofar", streamgen.Instrument{Format: "lofar"}.Datagrams(20), 1, 81920},
	{"DRX", "drx", streamgen.Instrument{Format: "drx", Parameters: "frame-rate=1000"}.Datagrams(20), 1, time.Millisecond},
	{"Mark5B", "mark5b", streamgen.Instrument{Format: "mark5b"}.Datagrams(20), 1, 156250},
	{"Velodyne", "velodyne", streamgen.Instrument{Format: "velodyne"}.Datagrams(20), 1, 1327 * time.Microsecond},
	{"Hesai", "hesai", streamgen.Instrument{Format: "hesai"}.Datagrams(20), 1, 200 * time.Microsecond},
	{"Ouster", "ouster", streamgen.Instrument{Format: "ouster"}.Datagrams(130), 1, time.Second / 640},
	{"TS", "mpegts", transportStream(3000, 188, 1<<33-9000), 1, 700 * time.Microsecond},
	{"TS of 204", "mpegts", transportStream(300, 204, 0), 1, 700 * time.Microsecond},
}

func TestRecordingsAreCutAndTimed(t *testing.T) {
	for _, r := range recordings {
		t.Run(r.name, func(t *testing.T) {
			file := recording(r.sent)
			for _, content := range [][]byte{file, capgen.Compressions[1].Bytes(t, file)} {
				got := read(t, optionsFor(t, r.split), capgen.File(t, content)).expect(t, r.sent)
				if r.group > 0 {
					got.expectPace(t, r.group, r.step)
				} else if at := got.datagrams[len(r.sent)-1].Time; !at.IsZero() {
					t.Errorf("a time is made up: %v", at)
				}
			}
			name, _, _ := strings.Cut(r.split, ":")
			if found := format.IdentifyFrames(file); found != name {
				t.Errorf("it is taken for %q", found)
			}
		})
	}
}

func TestCutFrameIsCountedAndLostFramingHasItsOffset(t *testing.T) {
	for _, r := range recordings {
		t.Run(r.name, func(t *testing.T) {
			before := r.sent[:len(r.sent)/2]
			whole, options := recording(before), optionsFor(t, r.split)
			got := read(t, options, capgen.File(t, recording(r.sent)[:len(whole)+19])).expect(t, before)
			if len(got.Skipped) != 1 || got.Skipped[0].Reason != "cut_off" || got.Skipped[0].Packets != 1 {
				t.Errorf("skipped %v", got.Skipped)
			}
			damaged := capgen.File(t, slices.Concat(whole, []byte{0xff, 0xff, 0xff}, recording(r.sent[len(before):])))
			read(t, options, damaged).expectError(t, fmt.Sprintf("damaged at byte offset %d:", len(whole)))
			options.Salvage = true
			read(t, options, damaged).expect(t, before)
		})
	}
}

func TestVDIFHasItsDateAndTakesItsRateFromAdvance(t *testing.T) {
	sent := streamgen.VDIF{FPS: 250, FirstSecond: 61, FirstFrame: 5}.Datagrams(10)
	path := capgen.File(t, recording(sent))
	for _, split := range []string{"vdif", "96"} {
		got := read(t, optionsFor(t, split, "spead:step=4", "vdif:fps=250,now"), path).expect(t, sent)
		got.expectPace(t, 1, 4*time.Millisecond)
		first, want := got.datagrams[0], time.Date(2020, 1, 1, 0, 1, 1, 20e6, time.UTC)
		if !first.Time.Equal(want) || first.Dst.String() != "127.0.0.1:8888" {
			t.Errorf("it begins at %v, to %v", first.Time.UTC(), first.Dst)
		}
	}
	read(t, optionsFor(t, "vdif:fps=500", "vdif:fps=250"), path).expectPace(t, 1, 2*time.Millisecond)
	if got := read(t, optionsFor(t, "vdif"), path); len(got.Warnings) != 1 || !strings.Contains(got.Warnings[0], "--split vdif:fps=N") {
		t.Errorf("the warnings are %q", got.Warnings)
	}
	read(t, pcap.Options{Identify: format.IdentifyFrames}, path).expectError(t, "give --split vdif")
	read(t, optionsFor(t, "codif"), path).expectError(t, "give --split vdif")
}

func TestAClockThatWasSetLeavesNoGap(t *testing.T) {
	sent := slices.Concat(transportStream(210, 188, 9e6), transportStream(210, 188, 9e7), transportStream(210, 188, 0))
	read(t, optionsFor(t, "mpegts"), capgen.File(t, recording(sent))).expect(t, sent).expectPace(t, 1, 700*time.Microsecond)
}

func TestAnyBytesAreCutByASize(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	file, path := make([]byte, 200_000), filepath.Join(t.TempDir(), "noise")
	for kind := range byte(48) { // some begin as ERF does
		_, _ = random.Read(file)
		file[8], file[10], file[11], file[256+8] = kind, 1, 0, 2
		testenv.Must(t, os.WriteFile(path, file, 0o600))
		if got := read(t, optionsFor(t, "1000"), path); len(got.datagrams) != 200 || !bytes.Equal(recording(got.datagrams), file) {
			t.Fatalf("type %d: %d datagrams, error %v", kind, len(got.datagrams), got.err)
		}
		if found := format.IdentifyFrames(file); found != "" {
			t.Errorf("noise is taken for %s", found)
		}
	}
}

func folder(t *testing.T, files map[string][]byte) string {
	path := t.TempDir()
	for name, content := range files {
		testenv.Must(t, os.WriteFile(filepath.Join(path, name), content, 0o600))
	}
	return path
}

func TestFolders(t *testing.T) {
	notes := bytes.Repeat([]byte("notes\n"), 50)
	sent := streamgen.VDIF{}.Datagrams(40)
	files := map[string][]byte{"a.vdif": recording(sent[20:]), "b.vdif": recording(sent[:20]), "log.txt": notes, "._a.vdif": notes}
	for _, split := range []string{"vdif", "96"} {
		read(t, optionsFor(t, split, "vdif:fps=1000"), folder(t, files)).expect(t, sent)
	}
	read(t, pcap.Options{Identify: format.IdentifyFrames}, folder(t, files)).expectError(t, "give --split vdif")
	files["c.vdif"] = notes
	read(t, optionsFor(t, "vdif"), folder(t, files)).expectError(t, "c.vdif: it is not a capture, and does not begin")

	captured := map[string][]byte{"a": capgen.Plain.Bytes(capgen.Records(sent)...), "log.txt": bytes.Repeat(notes, 100)}
	read(t, optionsFor(t, "96"), folder(t, captured)).expect(t, sent)

	first, second := transportStream(70, 188, 9e6), transportStream(70, 188, 0)
	parts := folder(t, map[string][]byte{"part9.ts": recording(first), "part10.ts": recording(second)})
	read(t, optionsFor(t, "mpegts"), parts).expect(t, slices.Concat(first, second)).expectPace(t, 1, 700*time.Microsecond)
}

// cutInSteps lets a framer see so many more bytes each time that it asks, as from a pipe.
func cutInSteps(t *testing.T, framer pcap.Framer, file []byte, step int) (cuts []string) {
	for offset, end := 0, 0; ; {
		length, at, err := framer.Next(file[offset:min(end, len(file))], end > len(file))
		switch {
		case length < 0 || length > min(end, len(file))-offset || length > 65527:
			t.Fatalf("a datagram of %d bytes at %d", length, offset)
		case length > 0:
			cuts, offset = append(cuts, fmt.Sprint(length, at.UnixNano())), offset+length
		case err != nil || end > len(file):
			return append(cuts, fmt.Sprint(err))
		default:
			end += step
		}
	}
}

// FuzzFramers wants the same datagrams however the bytes arrive.
func FuzzFramers(f *testing.F) {
	splits := append(format.SplitNames(), "96")
	for _, r := range recordings {
		splits = append(splits, r.split)
		f.Add(recording(r.sent[:8]), uint8(len(splits)-1), uint8(50))
	}
	var all []pcap.Options
	for _, split := range splits {
		all = append(all, optionsFor(f, split))
	}
	f.Fuzz(func(t *testing.T, file []byte, which, step uint8) {
		options := all[int(which)%len(all)]
		atOnce := cutInSteps(t, options.NewFramer(time.Unix(0, 0)), file, len(file)+1)
		if inSteps := cutInSteps(t, options.NewFramer(time.Unix(0, 0)), file, int(step)+1+len(file)/64); !slices.Equal(atOnce, inSteps) {
			t.Errorf("at once: %q\nin steps: %q", atOnce, inSteps)
		}
		options.Identify(file)
	})
}
