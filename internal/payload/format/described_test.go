package format_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc64"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/format/described"
	"github.com/udpreplay/udpreplay/internal/payload/generate"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

var little, bigEnd = binary.LittleEndian, binary.BigEndian

func fileRule(name string) string {
	return "file=" + filepath.Join(testenv.Root(), "testdata", name+".toml")
}

func ruleOfText(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "dish: 2.toml")
	testenv.Must(t, os.WriteFile(path, []byte(text), 0o644))
	return "file=" + path
}

func bcd(n uint64) (coded uint64) {
	_, _ = fmt.Sscanf(fmt.Sprint(n), "%x", &coded)
	return coded
}

// slowCRC is not reflected.
func slowCRC(data []byte, width uint, polynomial, register uint64) uint64 {
	for _, b := range data {
		for bit := 7; bit >= 0; bit-- {
			register = (register<<1 ^ (register>>(width-1)^uint64(b)>>bit)&1*polynomial) & (1<<width - 1)
		}
	}
	return register
}

// An instrument writes its nth packet since time 0, with none of the product's code.
type instrument struct {
	name, rule string
	first      uint64 // a few packets before everything carries
	pass       int
	perSecond  float64
	write      func(n uint64) []byte
	// timeOf, if it is set, reads the packet's Unix time, which wraps after so many seconds.
	timeOf func(p []byte) (seconds, wrap float64)
}

func (i instrument) packets(count int) (all datagrams) {
	address := netip.MustParseAddrPort("127.0.0.1:4000")
	for n := range count {
		at := time.Unix(1e9, int64(float64(n)*1e9/i.perSecond))
		all = append(all, datagram{Time: at, Src: address, Dst: address, Payload: i.write(i.first + uint64(n))})
	}
	return all
}

func hesaiTime(p []byte, n uint64) {
	at := time.Unix(int64(n/5000), 0).UTC()
	copy(p, []byte{byte(at.Year() - 1900), byte(at.Month()), byte(at.Day()), byte(at.Hour()), byte(at.Minute()), byte(at.Second())})
	little.PutUint32(p[6:], uint32(n%5000*200))
	little.PutUint32(p[11:], uint32(n))
}

func hesaiTimeOf(p []byte) (seconds, wrap float64) {
	at := time.Date(1900+int(p[0]), time.Month(p[1]), int(p[2]), int(p[3]), int(p[4]), int(p[5]), 0, time.UTC)
	return float64(at.Unix()) + float64(little.Uint32(p[6:]))/1e6, 0
}

func ousterColumns(p []byte, n uint64, start, stride int) {
	for column := range uint64(16) {
		little.PutUint64(p[start+int(column)*stride:], (16*n+column)*100_000)
		little.PutUint16(p[start+int(column)*stride+8:], uint16(n%4*16+column))
	}
}

var newYear = uint64(time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC).Unix())

func project8(n uint64) []byte {
	return append(bigEnd.AppendUint64(nil, 3<<52|n%390625<<32|(n*16/390625+5)), make([]byte, 8216)...)
}

func project8Time(p []byte) (seconds, wrap float64) {
	_, fraction := math.Modf(float64(bigEnd.Uint32(p)&0xfffff) * 16 / 390625)
	return float64(bigEnd.Uint32(p[4:])) + fraction, 0
}

func TestAFieldFromTheEndIsNoPartOfTheHeader(t *testing.T) {
	const text = "version = 1\nname = \"Tail\"\nlength = 40\nconstant.magic = { at = \"u32be@0\", is = 7 }\ncounter = \"u16be@-2\"\n"
	made := streamgen.Instrument{Format: ruleOfText(t, text)}.Datagrams(3)
	if len(made[2].Payload) != 40 || bigEnd.Uint16(made[2].Payload[38:])-bigEnd.Uint16(made[0].Payload[38:]) != 2 {
		t.Errorf("the third packet is %x", made[2].Payload)
	}
}

func TestATimestampInTicksHasItsSeconds(t *testing.T) {
	capture := streamgen.Instrument{Format: "lofar"}.Datagrams(8)
	p, last := plan(t, "lofar", capture), len(capture)-1
	_, recipe := p.Place(uint64(last), &capture[last])
	payload := capture[last].Payload
	want := loop.Reading{Ticks: uint64(little.Uint32(payload[12:])), Seconds: uint64(little.Uint32(payload[8:])), HasSeconds: true}
	if got, known := p.ReadTime(recipe, payload); !known || got != want {
		t.Errorf("it is %+v, want %+v", got, want)
	}
}

func TestACountThatWrapsHasATimestamp(t *testing.T) {
	capture := instrument{first: 390620, write: project8}.packets(7)
	p := plan(t, fileRule("descriptions/project8"), capture)
	_, recipe := p.Place(0, &capture[0])
	p.Advance(recipe, capture[0].Payload, nil, 1)
	if got, known := p.ReadTime(recipe, capture[0].Payload); !known || got.Ticks != 2 {
		t.Errorf("it is %+v, and known: %v", got, known)
	}
}

func instruments() []instrument {
	lofar := func(clock, flags uint64) func(uint64) []byte {
		return func(n uint64) []byte {
			second := n * 16 * 1024 / clock
			if ((second+1)*clock+512)/1024 <= 16*n {
				second++
			} else if (second*clock+512)/1024 > 16*n {
				second--
			}
			p := little.AppendUint32([]byte{3, byte(flags), 1, 0, 9, 0, 2, 16}, uint32(second))
			return append(little.AppendUint32(p, uint32(16*n-(second*clock+512)/1024)), make([]byte, 128)...)
		}
	}
	return []instrument{
		{"LOFAR at 200 MHz", "lofar", 1700000001*390625/32 - 9000, 7000, 390625.0 / 32, lofar(200e6, 0x80), func(p []byte) (float64, float64) {
			return float64(little.Uint32(p[8:])) + float64(little.Uint32(p[12:]))/195312.5, 0
		}},
		{"LOFAR at 160 MHz", "lofar", 1700000001*156250/16 - 9, 7, 156250.0 / 16, lofar(160e6, 0), nil},
		{"DRX", "drx", 7e12, 5, 196e6 / 40960, func(n uint64) []byte {
			p := bigEnd.AppendUint64([]byte{0xde, 0xc0, 0xde, 0x5c, 0x8c, 15: 0}, n*40960+77)
			return append(p, make([]byte, 4104)...)
		}, func(p []byte) (float64, float64) { return float64(bigEnd.Uint64(p[16:])) / 196e6, 0 }},
		{"Mark5B", "mark5b:fps=6400", 1000*86400*6400 - 9, 7, 6400, func(n uint64) []byte {
			day, second, fraction := bcd(n/6400/86400%1000), bcd(n/6400%86400), bcd(n%6400*10000/6400)
			p := little.AppendUint32(little.AppendUint32([]byte{0xed, 0xde, 0xad, 0xab}, uint32(0xbead<<16|n%6400)), uint32(day<<20|second))
			crc := slowCRC(bigEnd.AppendUint16(bigEnd.AppendUint32(nil, uint32(day<<20|second)), uint16(fraction)), 16, 0x8005, 0)
			return append(little.AppendUint32(p, uint32(fraction<<16|crc)), make([]byte, 10000)...)
		}, func(p []byte) (float64, float64) {
			var day, second float64
			_, _ = fmt.Sscanf(fmt.Sprintf("%x %x", little.Uint32(p[8:])>>20, little.Uint32(p[8:])&0xfffff), "%g %g", &day, &second)
			return (day-40587)*86400 + second + float64(little.Uint16(p[4:]))/6400, 1000 * 86400
		}},
		{"Velodyne", "velodyne", 6510375, 25, 1e8 / 55296, func(n uint64) []byte {
			p := bytes.Repeat([]byte{0xff, 0xee, 99: 0}, 12)
			return append(little.AppendUint32(p, uint32(n*55296/100%3600e6)), 0x37, 0x21)
		}, func(p []byte) (float64, float64) { return float64(little.Uint32(p[1200:])) / 1e6, 3600 }},
		{"Ouster", "ouster", 4*65536 - 10, 8, 625, func(n uint64) []byte {
			p := append(little.AppendUint16([]byte{1, 0}, uint16(n/4)), make([]byte, 60+16*44)...)
			ousterColumns(p, n, 32, 44)
			return little.AppendUint64(p[:len(p)-8], crc64.Checksum(p[:len(p)-8], crc64.MakeTable(crc64.ECMA)))
		}, func(p []byte) (float64, float64) { return float64(little.Uint64(p[32:])) / 1e9, 0 }},
		{"Ouster with no CRC", "ouster", 40, 8, 625, func(n uint64) []byte {
			p := append(little.AppendUint32([]byte{1, 0xbc, 0, 0}, uint32(n/4)), make([]byte, 56+16*44)...)
			ousterColumns(p, n, 32, 44)
			return p
		}, nil},
		{"legacy Ouster", "ouster", 400, 8, 625, func(n uint64) []byte {
			p := bytes.Repeat([]byte{0, 10: byte(n / 4), 40: 255, 255, 255, 255}, 16)
			ousterColumns(p, n, 0, 44)
			return p
		}, nil},
		{"Hesai XT", "hesai", newYear*5000 - 9, 7, 5000, func(n uint64) []byte {
			p := []byte{0xee, 0xff, 6, 1, 11: 1, 567: 0}
			hesaiTime(p[553:], n)
			return p
		}, func(p []byte) (float64, float64) { return hesaiTimeOf(p[553:]) }},
		{"Hesai QT128", "hesai", newYear*5000 - 3, 7, 5000, func(n uint64) []byte {
			p := []byte{0xee, 0xff, 3, 2, 1126: 0}
			hesaiTime(p[1076:], n)
			little.PutUint32(p[1091:], uint32(slowCRC(p[1061:1091], 32, 0x04c11db7, math.MaxUint32)))
			return p
		}, func(p []byte) (float64, float64) { return hesaiTimeOf(p[1076:]) }},
		{"ATA voltages", fileRule("descriptions/ata-voltages"), 1<<60 - 9, 7, 1000, func(n uint64) []byte {
			return bigEnd.AppendUint64([]byte{0x81, 1, 0, 8, 0, 64, 0, 3}, 16*n)
		}, nil},
		{"ATA spectra", fileRule("descriptions/ata-spectra"), 1<<45 - 9, 7, 1000, func(n uint64) []byte {
			return bigEnd.AppendUint64(nil, 0x65<<56|n%(1<<45)<<11|5<<8|200)
		}, nil},
		{"Project 8 at its wrap", fileRule("descriptions/project8"), 390625*1e8 - 9, 7, 1e8 / 4096, project8, project8Time},
		{"Project 8 at a second", fileRule("descriptions/project8"), 122070 - 9, 7, 1e8 / 4096, project8, project8Time},
		{"version 1", fileRule("released/descriptions/version1"), 864000 - 900, 700, 10, func(n uint64) []byte {
			p := little.AppendUint16([]byte{0xd1, 0x62, 2, 0x45}, uint16(n%1000))
			p = bigEnd.AppendUint16(append(p, byte(bcd(n/36000%24)), byte(bcd(n/600%60)), byte(bcd(n/10%60))), uint16(n%10*100))
			var sum uint16
			for _, b := range p {
				sum += uint16(b)
			}
			return bigEnd.AppendUint16(append(p, make([]byte, 27)...), sum)
		}, nil},
	}
}

func TestDescribedLoopsAreWhatTheInstrumentWouldSend(t *testing.T) {
	for _, i := range instruments() {
		t.Run(i.name, func(t *testing.T) {
			const passes = 6
			capture, live := i.packets(i.pass), i.packets(passes*i.pass)
			expectPayloads(t, looped(t, plan(t, i.rule, capture), capture, passes), live)
			expectFaults(t, i.rule, without(live, 1, 2, 11, len(live)-3), counts{Missing: 4})
			if name, _, _ := strings.Cut(i.rule, ":"); !strings.Contains(name, "=") && survey(live).Rule != name {
				t.Errorf("it is taken for %q", survey(live).Rule)
			}
		})
	}
}

func TestDescribedStreamsCarryThePresent(t *testing.T) {
	for _, i := range instruments() {
		if i.timeOf == nil {
			continue
		}
		t.Run(i.name, func(t *testing.T) {
			capture := i.packets(i.pass)
			rule := i.rule + map[bool]string{true: ",now", false: ":now"}[strings.Contains(i.rule, ":")]
			_, instant, err := plan(t, rule, capture).Clock().Present(noon, 0, 0)
			testenv.Must(t, err)
			begins, _ := instant.Float64()
			if wait := begins - float64(noon.Unix()); wait < 0 || wait > 4/i.perSecond {
				t.Errorf("it begins %g s after the start", wait)
			}
			sent := stamped(t, rule, capture, 3)
			for n, d := range sent {
				named, wrap := i.timeOf(d.Payload)
				off := named - begins - float64(n)/i.perSecond
				if wrap != 0 {
					off = math.Remainder(off, wrap)
				}
				if math.Abs(off) > 5e-6 {
					t.Fatalf("packet %d is %g s off", n, off)
				}
			}
			expectFaults(t, i.rule, sent, counts{})
			if i.name == "Ouster" || i.name == "Hesai QT128" {
				if _, err := tryPlan(t, map[string]string{"ouster": "u16le@2+1", "hesai": "u32le@1087"}[i.rule], sent); err == nil ||
					!strings.Contains(err.Error(), "pass "+i.rule) {
					t.Errorf("a plain counter under a right CRC gives %v", err)
				}
			}
		})
	}
}

func TestStartAndSyncSetTheFirstCount(t *testing.T) {
	byName := map[string]instrument{"counter": {pass: 7, first: 900, perSecond: 100, write: func(n uint64) []byte {
		return bigEnd.AppendUint64(nil, 0xf<<60|5*n<<4|9)
	}}}
	for _, i := range instruments() {
		byName[i.name] = i
	}
	sync := noon.Unix() - 10
	for _, c := range []struct {
		name, rule string
		first      uint64
	}{
		{"DRX", "drx:start=41037", 1},
		{"Mark5B", "mark5b:fps=6400,start=86399", 86400*6400 - 9},
		{"LOFAR at 160 MHz", "lofar:start=8", 1700000001*156250/16 - 9 - (1700000000-8)*156250/16},
		{"ATA spectra", fileRule("descriptions/ata-spectra") + ":start=5", 5},
		{"ATA voltages", fmt.Sprint(fileRule("descriptions/ata-voltages"), ":rate=16k,sync=", sync), 10000},
		{"ATA spectra", fmt.Sprint(fileRule("descriptions/ata-spectra"), ":rate=1k,sync=", sync), 10000},
		{"counter", "u64be@0:4-59:start=50", 10},
		{"counter", fmt.Sprint("u64be@0:4-59:rate=500,sync=", sync), 1000},
		{"counter", "u64be@0:4-59+35:start=0", 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			i := byName[c.name]
			sent := stamped(t, c.rule, i.packets(i.pass), 3)
			i.first = c.first
			expectPayloads(t, sent, i.packets(3*i.pass))
		})
	}
}

func TestLiveRTPStreamsOnOneClockKeepTheirDistance(t *testing.T) {
	for _, ahead := range []uint32{0, 160} {
		capture := streamgen.RTP{Sources: 2}.Datagrams(5)
		for i := 1; i < len(capture); i += 2 {
			capture[i].Time = capture[i].Time.Add(3 * time.Millisecond)
			bigEnd.PutUint32(capture[i].Payload[4:], bigEnd.Uint32(capture[i-1].Payload[4:])+ahead)
		}
		sent := stamped(t, "rtp:now,rate=8000", capture, 1)
		if got := bigEnd.Uint32(sent[1].Payload[4:]) - bigEnd.Uint32(sent[0].Payload[4:]); got != ahead {
			t.Errorf("streams that were %d ticks apart are now %d", ahead, got)
		}
	}
}

func TestRTPAndVITACarryThePresent(t *testing.T) {
	const ptpAhead = 37
	for _, d := range stamped(t, "rtp:now,rate=8000", streamgen.RTP{Sources: 2, FirstTimestamp: 12345}.Datagrams(5), 1)[:2] {
		if off := int32(bigEnd.Uint32(d.Payload[4:]) - uint32((noon.Unix()+ptpAhead)*8000)); off < 0 || off > 80 {
			t.Errorf("RTP is %d ticks off", off)
		}
	}
	sent := stamped(t, "vita49:now", streamgen.VITA49{FirstSecond: 1e9, Ticks: 3e10}.Datagrams(5), 2)
	seconds, picoseconds := bigEnd.Uint32(sent[0].Payload[8:]), bigEnd.Uint64(sent[0].Payload[12:])
	if int64(seconds) != noon.Unix() || picoseconds >= 3e10 {
		t.Errorf("VITA 49 begins at %d s and %d ps", seconds, picoseconds)
	}
	expectFaults(t, "vita49", sent, counts{})
}

func TestUncountedPacketsFollowTheTime(t *testing.T) {
	all := instruments()
	velodyne := all[slices.IndexFunc(all, func(i instrument) bool { return i.rule == "velodyne" })]
	withPositions := func(data datagrams) (both datagrams) {
		for n, d := range data {
			if both = append(both, d); n%5 == 0 {
				d.Payload = slices.Concat(make([]byte, 198), d.Payload[1200:1204], make([]byte, 310))
				both = append(both, d)
			}
		}
		return both
	}
	capture := withPositions(velodyne.packets(25))
	expectPayloads(t, looped(t, plan(t, "velodyne", capture), capture, 4), withPositions(velodyne.packets(100)))
}

func TestAChangedSourceKeepsItsChecksum(t *testing.T) {
	all := instruments()
	rule, payload := all[len(all)-1].rule, all[len(all)-1].write(0)
	for _, name := range []string{"dish", "u8@20"} {
		source, err := format.ParseSourceField(name, parse(t, rule)...)
		testenv.Must(t, err)
		field, _ := source.Find(payload)
		want := bigEnd.Uint16(payload[38:]) + 2
		source.Set(payload, field, field.Get(payload)+2)
		if got := bigEnd.Uint16(payload[38:]); got != want {
			t.Errorf("after %s the sum is %d, want %d", name, got, want)
		}
	}
	payload[38]++
	if _, err := tryPlan(t, rule, datagrams{{Payload: payload}}); err == nil || !strings.Contains(err.Error(), "checksum is wrong") {
		t.Errorf("a wrong checksum gives %v", err)
	}
}

func TestWrongDescriptionsGetTheirLine(t *testing.T) {
	const head, ticks = "version = 1\nname = 'x'\n", "[time]\nticks = 'u32be@0'\n"
	for text, want := range map[string]string{
		"":                                "line 1: the description: it needs the key version",
		"version = 2\nnew = 1":            "line 1: version: this udpreplay reads only version 1",
		head + "counter = u8@0":           `line 3: toml: unexpected character U+0075 'u' at start of value; text needs straight quotes`,
		head + "time.rate = 5/16":         `"390625/2"`,
		"version = 1\nname = \"\\u001b\"": "line 2: name: want 1 to 40 printable characters",
		head + ticks + "[identity]\nshare = 'u8@5'":                                 "line 6: share: want a name",
		head + ticks + "[identity]\na = 'u16be@9'\nb = 'u16le@10:7'":                `line 7: b: it overlaps "a"`,
		head + "[time]\nseconds = { at = 'u32be@0', wrap = 60 }\nticks = 'u32be@4'": "rate",
		head + "[time\n":                   "line 3: toml: ",
		head + "header =\u00a08":           `line 3: "\u00a0" is not TOML`,
		head + "header\u00a0= 8":           `line 3: "\u00a0" is not TOML`,
		head + "\u00a0header = 8":          `line 3: "\u00a0" is not TOML`,
		head + "header = 8\u200b":          `line 3: "\u200b" is not TOML`,
		head + "counter = “u8@0”":          `line 3: "“" is not TOML`,
		head + "# 5 \xb5s":                 "line 3: this is not UTF-8 text",
		"#\x00 \x00":                       "line 1: this is not UTF-8 text",
		"\x00#\x00 ":                       "line 1: this is not UTF-8 text",
		head + "name = 'y'\n":              "line 3: toml: ",
		head:                               "it needs a [time] or a [counter]",
		head + "[time]\n\ntick = 'u8@0'":   "line 5: tick: no such key here; want year,",
		head + "counter = 'u32@0'":         "line 3: counter: a number is a width",
		head + "counter = 'u8@0:3-8'":      "line 3: counter: bits: want a rising range within 0-7",
		head + "length = 3\n" + ticks:      "line 5: ticks: it lies beyond the length, 3",
		head + ticks + "seconds = 'u8@3'":  `line 5: seconds: it overlaps "ticks"`,
		head + ticks + "seconds = 'u8@4'":  "line 3: time: ticks beside seconds need a rate",
		head + ticks + "epoch = 'today'":   "line 5: epoch: want a date",
		head + ticks + "[identity]\nat=''": "line 6: at: ",
		head + ticks + "[constant]\na = { at = 'u8@5', is = 256 }":   "line 6: is: want a whole number from 0 to 255",
		head + ticks + "[checksum]\nat = 'u8@5'\nfrom = 0":           "line 5: checksum: it must cover some bytes, and not its own",
		head + ticks + "[[layout]]\n[[layout]]\nidentity.a = 'u8@7'": "line 6: layout: it must count as the first layout does",
		head + "\"\\u001b\" = 1":                                     `line 3: \x1b: no such key`,
		strings.Repeat("#", 65537):                                   "at most 64 KiB",
	} {
		if _, err := format.ParseRule(ruleOfText(t, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q gives %v, want %q", text, err, want)
		}
	}
}

func TestADescriptionThatMisreadsTheCountIsRefused(t *testing.T) {
	voltages := instrument{first: 1000, perSecond: 1000, write: func(n uint64) []byte { return bigEnd.AppendUint64(nil, 16*n) }}
	for time, want := range map[string]string{
		"ticks = 'u64be@0', step = 16": "",
		"ticks = 'u64be@0', step = 15": "does not move in steps of 15",
		"ticks = 'u64be@0', step = 32": "does not move in steps of 32",
		"ticks = 'u64le@0', step = 16": "skips most of its steps",
		"ticks = 'u64le@0'":            "check its field",
	} {
		rule, err := format.ParseRule(ruleOfText(t, "version = 1\nname = 'Re\u0301seau \u2013 A&B'\ntime = {"+time+"}"))
		testenv.Must(t, err)
		_, _, err = proveSeam([]stream.Rule{rule}, voltages.packets(50))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", time, err, want)
		}
	}
}

func TestSourcesAreNamedByAllTheirIdentities(t *testing.T) {
	name := checked(t, "drx", streamgen.Instrument{Format: "drx"}.Datagrams(3)).Results()[0].Name
	if !strings.HasSuffix(name, " beam 1 tuning 1 polarisation 0") {
		t.Errorf("it is called %q", name)
	}
}

func TestPrintedDescriptionsWorkAsEditorsSaveThem(t *testing.T) {
	for _, i := range instruments() {
		name, options, _ := strings.Cut(i.rule, ":")
		text, isBuiltIn := format.Description(name)
		if !isBuiltIn || i.pass > 100 {
			continue
		}
		windows := strings.ReplaceAll(string(text), "\n", "\r\n")
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
		for _, saved := range []string{"\ufeff" + windows, utf16} {
			rule, err := format.ParseRule(ruleOfText(t, saved) + ":" + options)
			testenv.Must(t, err)
			p, _, err := proveSeam([]stream.Rule{rule}, i.packets(i.pass))
			testenv.Must(t, err)
			expectPayloads(t, looped(t, p, i.packets(i.pass), 3), i.packets(3*i.pass))
		}
	}
}

// FuzzDescription takes whatever parses through all that a format does.
func FuzzDescription(f *testing.F) {
	for _, i := range instruments() {
		name, options, _ := strings.Cut(i.rule, ":")
		text, isBuiltIn := format.Description(name)
		if !isBuiltIn {
			text, _ = os.ReadFile(strings.TrimPrefix(name, "file="))
		}
		f.Add(text, options, []byte(nil))
		f.Add(text, "now", encode(i.packets(2)))
	}
	for _, name := range []string{"vdif", "codif", "psr"} {
		text, _ := format.Description(name)
		f.Add(text, "start=5", []byte(nil))
	}
	f.Fuzz(func(t *testing.T, text []byte, options string, data []byte) {
		description, err := described.Parse(bytes.NewReader(text))
		if err != nil {
			return
		}
		own, err := description.With("fuzzed", options)
		if err != nil {
			return
		}
		capture, rules := decode(data), []stream.Rule{{Text: "fuzzed", Format: own}}
		made, err := generate.New(own.Generator(), generate.Description{Steps: 4}, generate.Data{},
			[]netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:1")})
		if err == nil && len(capture) == 0 && made.Steps <= 128 {
			testenv.Must(t, made.Read(t.Context(), func(d *datagram) error {
				capture = append(capture, datagram{Time: d.Time, Payload: bytes.Clone(d.Payload)})
				return nil
			}))
		}
		traits := own.Traits()
		for _, d := range capture {
			own.FirstLength(d.Payload)
			own.AppendFields(nil, d.Payload)
			traits.TimeOf(d.Payload)
			traits.HeaderSize(d.Payload)
		}
		p, _, err := proveSeam(rules, capture)
		if err != nil {
			return
		}
		if p.Clock().Live() {
			_, _, _ = p.Clock().Present(noon, 0, 0) // it may refuse
		}
		for i, d := range looped(t, p, capture, 2) {
			_, recipe := p.Place(uint64(i), &d)
			p.Restamp(recipe, d.Payload, nil, 0, loop.StampOf(1e12))
			p.Skew(recipe, d.Payload, nil, -3)
		}
	})
}
