package replay

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/packet/checksum"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

// A timedStream is a sender whose steps are all alike, with what its specification says of its time.
type timedStream struct {
	rule   string
	sender streamgen.Sender
	// The bytes from and up to these hold the time, and nothing else that changes.
	from, to int
	read     func(payload []byte) (seconds, ticks uint64)
}

var be, le = binary.BigEndian, binary.LittleEndian

var timedStreams = []timedStream{
	{"spead", streamgen.SPEAD{Engines: 2, PacketsPerHeap: 2}, 40, 48,
		func(p []byte) (uint64, uint64) { return 0, uint64(streamgen.Item(p, 0x1600)) }},
	{"vdif:fps=7", streamgen.VDIF{Threads: 2, FPS: 7, FirstSecond: 100, VTP: true}, 8, 16,
		func(p []byte) (uint64, uint64) { return uint64(le.Uint32(p[8:])), uint64(le.Uint32(p[12:]) & 0xffffff) }},
	{"codif", streamgen.CODIF{Threads: 2, Frames: 7, FirstSecond: 270}, 0, 8,
		func(p []byte) (uint64, uint64) { return uint64(le.Uint32(p[4:])), uint64(le.Uint32(p)) }},
	{"psr:attoseconds", streamgen.PSR{Blocks: 2, FirstSecond: 100, Interval: 3e17}, 0, 20,
		func(p []byte) (uint64, uint64) { return 0, le.Uint64(p) }},
	{"rtp", streamgen.RTP{Sources: 2, PacketsPerFrame: 2}, 4, 8,
		func(p []byte) (uint64, uint64) { return 0, uint64(be.Uint32(p[4:])) }},
	{"vita49", streamgen.VITA49{Streams: 2, FirstSecond: 100, Ticks: 3e11}, 8, 20,
		func(p []byte) (uint64, uint64) { return uint64(be.Uint32(p[8:])), be.Uint64(p[12:]) }},
}

// checkUDPChecksums reads a pcap file of Ethernet, IPv4 and UDP.
func checkUDPChecksums(t *testing.T, file string) {
	records, err := os.ReadFile(file)
	testenv.Must(t, err)
	for records = records[24:]; len(records) > 0; records = records[16+le.Uint32(records[8:]):] {
		ip := records[16+14:]
		udp := ip[20:be.Uint16(ip[2:])]
		if checksum.Sum(slices.Concat(ip[12:20], []byte{0, 17}, udp[4:6], udp)) != 0xffff {
			t.Fatalf("the checksum is wrong in % x", udp)
		}
	}
}

func TestAClockFaultGivesTheTimeOfAnotherStep(t *testing.T) {
	const before, steps, passes = 10, 20, 3
	for _, s := range timedStreams {
		for _, off := range []int{2, -9} {
			t.Run(fmt.Sprint(s.rule, off), func(t *testing.T) {
				perStep, live := len(s.sender.Datagrams(1)), s.sender.Datagrams(2*before+passes*steps)
				// From the middle of the first pass to that of the second.
				begins, ends := steps/2*perStep, 3*steps/2*perStep
				rule := fmt.Sprintf("at=%dms,for=%dms,clock=%+d", begins, ends-begins, off)
				config := Config{Advance: []string{s.rule}, FaultRules: []string{rule}}
				var file string
				played, stats := written(t, live[before*perStep:][:steps*perStep], config, Run{PPS: 1000, Repeat: passes},
					func(p *Player) { file = p.config.File })
				want := slices.Clone(live[before*perStep:][:passes*steps*perStep])
				for i := begins; i < ends; i++ {
					want[i].Payload = bytes.Clone(want[i].Payload)
					copy(want[i].Payload[s.from:s.to], live[(before+off)*perStep+i].Payload[s.from:])
				}
				sameInOrder(t, played, want)
				checkUDPChecksums(t, file)
				if stats.Skewed != uint64(ends-begins) {
					t.Errorf("%d packets count as skewed, want %d", stats.Skewed, ends-begins)
				}
			})
		}
	}
}

func TestAClockFaultMovesOnlyTheTimesOfATransportStream(t *testing.T) {
	for _, inRTP := range []bool{false, true} {
		sender := streamgen.MPEGTS{FirstTime: 100_000, InRTP: inRTP}
		played, _ := written(t, sender.Datagrams(20), Config{Advance: []string{"mpegts"}, FaultRules: []string{"clock=-2"}}, Run{Repeat: 2})
		sender.FirstTime -= 2 * 3600
		sameInOrder(t, played, sender.Datagrams(40))
	}
}

func TestAClockFaultMovesAStationsCounterAndTimestamp(t *testing.T) {
	for _, layout := range []string{"newer", "older"} {
		sender := streamgen.Instrument{Format: "station", Parameters: "channels=2 layout=" + layout}
		played, _ := written(t, sender.Datagrams(8), Config{Advance: []string{"spead"}, FaultRules: []string{"clock=+8"}}, Run{})
		later, _ := written(t, sender.Datagrams(8), Config{Advance: []string{"spead"}}, Run{Repeat: 2})
		sameInOrder(t, played, later[len(played):])
	}
}

func TestAClockNeverJumpsWithinAHeapAndGoesWithOtherFaults(t *testing.T) {
	sender := streamgen.SPEAD{Engines: 2, PacketsPerHeap: 4, Interleave: true}
	rules := []string{"at=3ms,for=16ms,engine=1,clock=+1", "at=3ms,for=16ms,engine=1,clock=+2",
		"duplicate=30%", "share=30%,delay=5ms", "reorder=30%"}
	played, stats := written(t, sender.Datagrams(4), Config{Advance: []string{"spead"}, FaultRules: rules}, Run{PPS: 1000})
	for _, d := range played {
		step := (streamgen.Item(d.Payload, 1) - 1) / 2
		if engineOf(d) == 1 && (step == 1 || step == 2) { // they begin within the fault
			step += 3
		}
		if got := streamgen.Item(d.Payload, 0x1600); got != step*4096 {
			t.Errorf("heap %d has the timestamp %d, want %d", streamgen.Item(d.Payload, 1), got, step*4096)
		}
	}
	if stats.Skewed != 8 {
		t.Errorf("the stats are %+v", stats)
	}
}

func TestAClockFaultNeedsATime(t *testing.T) {
	for _, advance := range [][]string{nil, {"u64le@0"}} {
		_, err := Open(t.Context(), &list{datagrams: dealt(10, 10, 1)}, Config{Advance: advance, FaultRules: []string{"clock=1"}})
		if !errors.Is(err, errNoClock) {
			t.Errorf("with %v, opening gives %v", advance, err)
		}
	}
	for _, rule := range []string{"clock", "clock=0", "clock=1.5", "clock=5ms", "clock=99999999", "clock=1,silence"} {
		if err := Validate(Config{FaultRules: []string{rule}}, Run{}); err == nil || !strings.Contains(err.Error(), rule) {
			t.Errorf("%s gives %v", rule, err)
		}
	}
}

func TestRepliesGiveTheTimeOfEachFormatAndAClockIsSetRightAgain(t *testing.T) {
	for _, s := range timedStreams {
		t.Run(s.rule, func(t *testing.T) {
			t.Parallel()
			config := Config{Control: true, UseDestination: true, Advance: []string{s.rule}, Threads: 2}
			player := open(t, &list{datagrams: s.sender.Datagrams(20)}, config)
			log, perStep := queued(player), len(s.sender.Datagrams(1))
			var replies []Reply
			// Each stretch is longer than the memory, in which the packets are changed.
			stats, stopped := commanded(t, player, Run{PPS: 50_000, AwaitStart: true}, func(command func(string) Reply) {
				for _, line := range []string{"start", "fault clock=+3", "clear", "fault clock=+3"} {
					replies = append(replies, command(line))
					afterMore(command, replies[len(replies)-1], 1500)
				}
			})
			_, err := player.Run(t.Context(), Run{Packets: 1500})
			testenv.Must(t, err)
			live := s.sender.Datagrams((int(stopped.Packet)+1500)/perStep + 4)
			for _, reply := range append(replies, stopped) {
				seconds, ticks := s.read(live[reply.Packet].Payload)
				if !reply.HasTimestamp || reply.Timestamp != ticks || reply.Seconds != seconds || reply.HasSeconds != (seconds != 0) {
					t.Errorf("the reply is %+v, and that packet has %d s and %d", reply, seconds, ticks)
				}
			}
			var want []pcap.Datagram
			var skewed uint64
			for i, d := range live[:stopped.Packet+1500] {
				if at := uint64(i); at >= replies[1].Packet && at < replies[2].Packet || at >= replies[3].Packet && at < stopped.Packet {
					d.Payload = bytes.Clone(d.Payload)
					copy(d.Payload[s.from:s.to], live[i+3*perStep].Payload[s.from:])
					skewed++
				}
				want = append(want, d)
			}
			sameInOrder(t, sortedPayloads(log.sent), sortedPayloads(want))
			if stats.Skewed != skewed {
				t.Errorf("%d packets count as skewed, want %d", stats.Skewed, skewed)
			}
		})
	}
}
