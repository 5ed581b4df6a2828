package format_test

import (
	"encoding/binary"
	"fmt"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/format/spead"
	"github.com/udpreplay/udpreplay/internal/payload/generate"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

var noon = time.Date(2027, 3, 1, 12, 0, 0, 0, time.UTC)

// stamped is like loop, for a rule that sets the first timestamp. A live stream starts at noon.
func stamped(t *testing.T, rule string, capture datagrams, passes uint64) datagrams {
	t.Helper()
	p, units := plan(t, rule, capture), uint64(0)
	if p.Clock().Live() {
		var err error
		units, _, err = p.Clock().Present(noon, 0, 0)
		testenv.Must(t, err)
	}
	var sent datagrams
	send := func(wanted loop.Role, pass uint64) {
		for i, d := range capture {
			if role, recipe := p.Place(uint64(i), &d); role == wanted {
				d.Payload = slices.Clone(d.Payload)
				p.Restamp(recipe, d.Payload, nil, 0, loop.StampOf(units))
				p.Advance(recipe, d.Payload, nil, pass)
				sent = append(sent, d)
			}
		}
	}
	send(loop.Opening, 0)
	for pass := range passes {
		send(loop.Body, pass)
	}
	send(loop.Closing, passes-1)
	return sent
}

func expectJustAfterNoon(t *testing.T, instant *big.Rat, within time.Duration) {
	t.Helper()
	if late := -streamgen.NanosecondsAfter(noon, instant); late < 0 || late > float64(within) {
		t.Errorf("the first packet names a time %g ns after noon", late)
	}
}

func timed(all datagrams, at func(i int) time.Duration) datagrams {
	all = slices.Clone(all)
	for i := range all {
		all[i].Time = noon.Add(at(i))
	}
	return all
}

func every(gap time.Duration) func(int) time.Duration {
	return func(i int) time.Duration { return time.Duration(i) * gap }
}

const tileStep = 4_629_629

// tileBursts are those of two FPGAs, of four packets each. Their 24-bit counters wrap, below a packet index.
func tileBursts(bursts int) (all datagrams) {
	for n := range uint64(8 * bursts) {
		burst, fpga, packet := n/8, n/4%2, n%4
		timestamp := 1e9 + burst*tileStep + fpga*2000
		payload := spead.Flavour48.AppendItems(nil, spead.Item{ID: 1, Value: packet<<24 | (1<<24-20+4*burst+packet)%(1<<24)},
			spead.Item{ID: 4, Value: 8}, spead.Item{ID: 0x1027, Value: 1_700_000_000}, spead.Item{ID: 0x1600, Value: timestamp},
			spead.Item{ID: 0x2004, Value: 6}, spead.Item{ID: 0x2002, Value: packet << 29}, spead.Item{ID: 0x2001, Value: 3<<32 | fpga},
			spead.Item{ID: 0x3300, Addressed: true})
		all = append(all, datagram{Time: noon.Add(time.Duration(timestamp*1080 + packet)), Payload: append(payload, make([]byte, 8)...),
			Src: netip.MustParseAddrPort("127.0.0.1:1"), Dst: netip.MustParseAddrPort("127.0.0.1:2")})
	}
	return all
}

func TestTilePacketsLoopInWholeBursts(t *testing.T) {
	live := tileBursts(13)
	for _, c := range []struct {
		rule          string
		capture, want datagrams
	}{
		{"spead", live[:32], live[:96]},
		{"spead", live[:35], live[:96]},
		{"spead", live[:38], live[:96]},
		{"spead", live[6:40], live[8:]},
		{"spead", without(live[:32], 13), without(live[:96], 13, 45, 77)},
		{fmt.Sprint("spead:step=", tileStep), live[:8], live[:24]},
	} {
		expectPayloads(t, looped(t, plan(t, c.rule, c.capture), c.capture, 3), c.want)
	}
	expectFaults(t, "spead", without(live, 50), counts{Missing: 1})

	sent := stamped(t, "spead:now", live[:32], 3)
	expectFaults(t, "spead", sent, counts{})
	first := sent[0].Payload
	expectJustAfterNoon(t, big.NewRat(streamgen.Item(first, 0x1027)*1e8+streamgen.Item(first, 0x1600)*108, 1e8), 5*time.Second)
}

func TestTheOlderStationTimestampKeepsItsUnit(t *testing.T) {
	for _, perPacket := range []uint64{2_211_840, 221_184} {
		live := streamgen.Instrument{Format: "station", Parameters: "layout=older channels=2",
			Data: generate.Data{Zeros: true}}.Datagrams(13)
		for i, d := range live {
			stream.Field{Offset: 34, Width: 6}.Set(d.Payload, uint64(i/2)*perPacket)
		}
		expectPayloads(t, looped(t, plan(t, "spead", live[:8]), live[:8], 3), live[:24])
		expectPayloads(t, looped(t, plan(t, "spead", live[2:4]), live[2:4], 12), live[2:])
		if _, err := tryPlan(t, "spead", live[:2]); err == nil || !strings.Contains(err.Error(), "spead:step=221184") {
			t.Errorf("one step at time 0 gives %v", err)
		}
		first := stamped(t, "spead:now", live, 1)[0].Payload
		nanoseconds := streamgen.Item(first, 0x1600) * int64(2_211_840/perPacket)
		expectJustAfterNoon(t, big.NewRat(streamgen.Item(first, 0x1027)*1e9+nanoseconds, 1e9), 2_211_840)
	}
}

func TestTheNewerStationCounterCountsFromTAI2000(t *testing.T) {
	named := func(d datagram) *big.Rat { return big.NewRat(946_684_763e8+streamgen.Item(d.Payload, 1)*221_184, 1e8) }
	capture := streamgen.Instrument{Format: "station"}.Datagrams(2)
	if late := streamgen.NanosecondsAfter(capture[0].Time, named(capture[0])); late < 0 || late > 2_211_840 {
		t.Errorf("the generated packet is %g ns late", late)
	}
	expectJustAfterNoon(t, named(stamped(t, "spead:now", capture, 1)[0]), 2_211_840)
}

func TestAContinuedStreamUsesNewHeapCounters(t *testing.T) {
	const step = 1 << 21
	for name, sender := range map[string]streamgen.Sender{
		"descriptors":    streamgen.Instrument{Format: "feng", Parameters: "antennas=3 descriptors=true"},
		"odd ones":       streamgen.SPEAD{Engines: 3, DescriptorEvery: 2, TimestampStep: step},
		"start and stop": streamgen.SPEAD{Engines: 3, Start: true, Stop: true, TimestampStep: step},
	} {
		capture := sender.Datagrams(4)
		sent := slices.Concat(stamped(t, "spead:start=0", capture, 1), stamped(t, fmt.Sprint("spead:start=", 4*step), capture, 5),
			stamped(t, fmt.Sprint("spead:start=", 24*step), capture, 2))
		seen, engineOf := map[int64]bool{}, map[int64]int64{}
		for _, d := range sent {
			counter, engine := streamgen.Item(d.Payload, 1), streamgen.Item(d.Payload, 0x4101)
			if streamgen.Item(d.Payload, 3) != 0 {
				continue
			}
			if seen[counter] {
				t.Fatalf("%s: counter %d comes twice", name, counter)
			}
			seen[counter] = true
			if other, known := engineOf[counter%3]; engine >= 0 && known && other != engine {
				t.Fatalf("%s: engine %d has taken the counters of engine %d", name, engine, other)
			} else if engine >= 0 {
				engineOf[counter%3] = engine
			}
		}
	}
}

func TestDigitisersOfTwoRatesShareNoPass(t *testing.T) {
	digitiser := func(rate string, steps int) datagrams {
		return streamgen.Instrument{Format: "digitiser", Parameters: "polarisations=1 samples=8 sample-rate=" + rate}.Datagrams(steps)
	}
	capture := mixed(digitiser("1712e3", 107), fromPort(9, digitiser("1088e3", 68)))
	if _, err := tryPlan(t, "spead", capture); err == nil || !strings.Contains(err.Error(), "1.57 times as fast") {
		t.Errorf("two rates give %v", err)
	}
	if sent := looped(t, plan(t, "spead:src=:9 spead:src!=:9", capture), capture, 1); len(sent) != len(capture) {
		t.Errorf("with a rule each, %d of %d are sent", len(sent), len(capture))
	}
}

func TestAFrameRateThatTheTimesContradictIsAskedFor(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for name, at := range map[string]func(int) time.Duration{
		"true speed": every(time.Millisecond),
		"faster":     every(700 * time.Microsecond),
		"jitter":     func(i int) time.Duration { return time.Duration(1000*i+random.IntN(200)) * time.Microsecond },
	} {
		for rule, sender := range map[string]streamgen.Sender{
			"vdif": streamgen.VDIF{FirstFrame: 900}, "codif": streamgen.CODIF{FirstFrame: 900, NoRate: true},
		} {
			whole := timed(sender.Datagrams(200), at)
			plan(t, rule, without(whole, 50, 100))
			if _, err := tryPlan(t, rule, without(whole, 99)); err == nil || !strings.Contains(err.Error(), "about 1000 frames") {
				t.Errorf("%s, %s: the loss of frame 999 gives %v", rule, name, err)
			}
		}
	}
}

func TestVDIFTakesItsRateFromExtendedData(t *testing.T) {
	live := streamgen.VDIF{FPS: 4000, FirstFrame: 3985, DataSize: 1000}.Datagrams(30)
	for _, d := range live {
		binary.LittleEndian.PutUint64(d.Payload[16:], 0xACABFEED<<32|3<<24|1<<23|8) // 8 MHz
	}
	expectPayloads(t, looped(t, plan(t, "vdif", live[:10]), live[:10], 3), live)
}

func TestCODIFKeepsTheBaseYearThatItsCaptureShows(t *testing.T) {
	for epoch, want := range map[byte]byte{54: 54, 14: 14, 0: 54} { // 2027 from 2000 and from 2020, and a clock that was never set
		capture := timed(streamgen.CODIF{}.Datagrams(4), every(0))
		for _, d := range capture {
			d.Payload[8] = epoch
		}
		if got := stamped(t, "codif:now", capture, 1)[0].Payload[8]; got != want {
			t.Errorf("epoch %d becomes %d, want %d", epoch, got, want)
		}
	}
}

func TestPulsarSearchHasAnotherMagicWord(t *testing.T) {
	live := streamgen.PSR{}.Datagrams(6)
	for _, d := range live {
		binary.LittleEndian.PutUint32(d.Payload[60:], 25146554)
	}
	expectPayloads(t, looped(t, plan(t, "psr:attoseconds", live[:3]), live[:3], 2), live)
}

func TestContextPacketsStayWithinTheDatasTime(t *testing.T) {
	const tick = 1e10 // so that a loop crosses a second
	all := streamgen.VITA49{Ticks: tick, ContextEvery: 10}.Datagrams(100)
	stepOf := func(d datagram) int {
		return 100*int(binary.BigEndian.Uint32(d.Payload[8:])) + int(binary.BigEndian.Uint64(d.Payload[12:])/tick)
	}
	isData := func(d datagram) bool { return d.Payload[0]>>4 == 1 }
	for _, c := range []struct {
		data, context stream.Range // steps
		want          []int
	}{
		{stream.Range{From: 35, To: 60}, stream.Range{To: 100}, []int{40, 50, 65, 75, 90, 100}},
		{stream.Range{To: 40}, stream.Range{From: 60, To: 100}, []int{39, 79, 119}},
		{stream.Range{From: 50, To: 90}, stream.Range{To: 30}, []int{50, 90, 130}},
	} {
		capture := slices.DeleteFunc(slices.Clone(all), func(d datagram) bool {
			kept := map[bool]stream.Range{true: c.data, false: c.context}[isData(d)]
			return stepOf(d) < int(kept.From) || stepOf(d) >= int(kept.To)
		})
		sent := looped(t, plan(t, "vita49", capture), capture, 3)
		expectFaults(t, "vita49", sent, counts{})
		var got []int
		for _, d := range slices.DeleteFunc(sent, isData) {
			got = append(got, stepOf(d))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("data at %v and context at %v give context at %v, want %v", c.data, c.context, got, c.want)
		}
	}
}
