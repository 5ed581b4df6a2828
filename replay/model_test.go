package replay

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/udpreplay/udpreplay/internal/packet/loss"
	"github.com/udpreplay/udpreplay/internal/payload/format/spead"
	"github.com/udpreplay/udpreplay/internal/payload/raw"
	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/internal/tx/engine"
	"github.com/udpreplay/udpreplay/internal/tx/fault"
	"github.com/udpreplay/udpreplay/pcap"
)

// A scenario is a random crossing of features. Packet i of its capture carries the
// number i, perhaps within a SPEAD heap, and each flow has a multicast group of its own.
type scenario struct {
	datagrams []pcap.Datagram
	flows     []int // of each datagram, numbered in order of appearance
	numberAt  int   // the offset of that number
	raw       bool  // the source is a file of only the payloads
	crcAt     int   // if not 0, a description gives the counter, and a CRC of all before this offset
	config    Config
	runs      []Run
	commands  []string // for the first run
}

const modelGroups = 6

func modelGroup(flow int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{239, 1, 0, byte(flow)}), 7148)
}

func newScenario(seed uint64, mostThreads int) (s scenario) {
	random := rand.New(rand.NewPCG(seed, 0))
	oneOf := func(choices ...int) int { return choices[random.IntN(len(choices))] }
	share := func() float64 { return float64(oneOf(0, 0, 3, 30)) / 100 }
	count, size, flows, seen := oneOf(1, 5, 300, 900), oneOf(8, 100, 1400, 4300), oneOf(1, 1, 2, modelGroups), 0
	engines, threads, flow := oneOf(0, 0, 1, 3), 1+random.IntN(mostThreads), 0 // with no engines, it is not SPEAD
	by, shares, commands := Division(oneOf(0, 0, 1, 2)), oneOf(0, 1) == 1, oneOf(0, 3, 8)
	// So that few seeds suffice, any 24 in a row cross each way to divide one flow with shared bodies and with commands.
	if turn := int(seed % 24); turn < 12 {
		count, flows, threads = 300, 1, max(threads, min(mostThreads, 2))
		by, engines = []Division{DivideWhole, DivideWhole, DividePackets}[turn%3], []int{3, 1, engines}[turn%3]
		commands, shares = turn/3%2*8, turn >= 6
		if shares {
			size = 4300
		}
	}
	s.raw = flows == 1 && oneOf(0, 0, 1) == 1
	described := flows == 1 && count > 1 && size > 8 && oneOf(0, 1) == 1
	crcIsLast := oneOf(0, 0, 1) == 1
	for i := range count {
		const perHeap = 4
		if engines == 0 || i%perHeap == 0 {
			flow = min(random.IntN(flows), seen)
		}
		var payload []byte
		length := uint64(size)
		if engines > 0 {
			heap := uint64(i / perHeap)
			piece := spead.Piece{Counter: heap + 1, HeapLength: perHeap * length, Offset: uint64(i%perHeap) * length, Length: length}
			payload = spead.Flavour48.AppendPiece(nil, piece,
				spead.Item{ID: 0x1600, Value: heap + 1}, spead.Item{ID: 0x4101, Value: heap % uint64(engines)})
		} else if !s.raw && !described {
			length += uint64(oneOf(0, 0, 0, 1))
		}
		s.numberAt = len(payload)
		payload = append(payload, make([]byte, 8)...)
		payload = append(payload, bytes.Repeat([]byte{byte(i / 3)}, int(length-8))...) // neighbours can share it
		if described {
			s.crcAt = s.numberAt + 8
			if crcIsLast {
				s.crcAt = len(payload) - 4
			}
		}
		s.number(payload, uint64(i))
		d := pcap.Datagram{Src: netip.MustParseAddrPort("192.0.2.9:1"), Dst: modelGroup(flow), Payload: payload}
		s.datagrams = append(s.datagrams, d)
		s.flows, seen = append(s.flows, flow), max(seen, flow+1)
	}
	s.config = Config{UseDestination: true, Threads: threads, ThreadsBy: by, ShareBodies: shares,
		Regroup: oneOf(0, 1) == 1, Memory: int64(oneOf(0, 1<<20))}
	if described || oneOf(0, 1) == 1 {
		s.config.Advance = []string{fmt.Sprintf("u64le@%d+%d", s.numberAt, count)}
		s.config.Memory *= 2 // it has one more slab
	}
	for range 2 {
		run := Run{Packets: uint64(1 + random.IntN(2500)), PPS: float64(oneOf(0, 300e3)),
			Faults: Faults{share(), share(), share(), random.Uint64()}}
		if shards := oneOf(1, 1, 2, 3); shards > 1 {
			run.Shard = Shard{Count: shards, Index: random.IntN(min(shards, seen)), ByFlow: oneOf(0, 1) == 1}
		}
		s.runs = append(s.runs, run)
	}
	lines := []string{"fault drop=30%", "fault duplicate=30%", "fault reorder=30%", "clear",
		"pps 100k", "mbps 1k", "pause", "resume", "status", "stop"}
	if !s.raw {
		lines = append(lines, "fault dst=239.1.0.0,silence")
	}
	for range commands {
		s.commands = append(s.commands, lines[random.IntN(len(lines))])
	}
	if s.commands != nil {
		s.commands = append(slices.Insert(s.commands, random.IntN(2), "start"), "resume")
	}
	return s
}

// number writes a packet's number, and any CRC.
func (s *scenario) number(payload []byte, n uint64) {
	binary.LittleEndian.PutUint64(payload[s.numberAt:], n)
	if s.crcAt != 0 {
		binary.LittleEndian.PutUint32(payload[s.crcAt:], crc32.ChecksumIEEE(payload[:s.crcAt]))
	}
}

const modelDescription = `version = 1
name = "model"
counter.at = "u64le@%d"
checksum = { at = "u32le@%d", from = 0, to = %[2]d, polynomial = 0x04C11DB7, initial = 0xFFFFFFFF, final = 0xFFFFFFFF, reflected = true }
`

// open loads the scenario's capture.
func (s *scenario) open(t *testing.T) *Player {
	if s.crcAt != 0 {
		name := filepath.Join(t.TempDir(), "model.toml")
		testenv.Must(t, os.WriteFile(name, fmt.Appendf(nil, modelDescription, s.numberAt, s.crcAt), 0o600))
		s.config.Advance = []string{"file=" + name}
	}
	if !s.raw {
		return open(t, &list{datagrams: s.datagrams}, s.config)
	}
	var payloads []byte
	for _, d := range s.datagrams {
		payloads = append(payloads, d.Payload...)
	}
	name := filepath.Join(t.TempDir(), "payloads")
	testenv.Must(t, os.WriteFile(name, payloads, 0o600))
	capture, err := pcap.Open(pcap.Options{NewFramer: raw.BySize(len(s.datagrams[0].Payload), nil, raw.Haste{})}, name)
	testenv.Must(t, err)
	s.config.UseDestination, s.config.Destination = false, modelGroup(0)
	return open(t, capture, s.config)
}

// model is what a run from the place start should send, in an order that holds for each flow.
// It is told which commands were given, by the packet that their replies name.
func (s *scenario) model(run Run, start uint64, commands map[uint64][]string) (sent []pcap.Datagram, faults loss.Counts) {
	count, held := uint64(len(s.datagrams)), map[int]pcap.Datagram{}
	texts, _ := fault.ExclusiveRules(run.Faults.Drop, run.Faults.Duplicate, run.Faults.Reorder)
	chooser := chooserOf(texts, run.Faults.Seed)
	for n := range run.Packets {
		for _, line := range commands[n] {
			if rule, adds := strings.CutPrefix(line, "fault "); adds {
				texts = append(texts, rule)
			} else if line == "clear" {
				texts = nil
			}
			chooser = chooserOf(texts, run.Faults.Seed)
		}
		i := (start + n) % count
		d, flow := s.datagrams[i], s.flows[i]
		if shard := run.Shard; shard.Count > 0 && (shard.ByFlow && flow%shard.Count != shard.Index ||
			!shard.ByFlow && int(n)%shard.Count != shard.Index) {
			continue
		}
		if s.config.Advance != nil {
			d.Payload = bytes.Clone(d.Payload)
			s.number(d.Payload, start+n)
		}
		late, overtakes := held[flow]
		switch action := chooser.Choose(n, 0, 0, uint32(min(flow, 1))).Action; {
		case action == fault.Drop:
			faults.Missing++
			continue
		case action == fault.Duplicate:
			sent = append(sent, d)
			faults.Duplicated++
		case action == fault.Reorder && !overtakes:
			held[flow] = d
			continue
		}
		sent = append(sent, d)
		if overtakes {
			sent = append(sent, late)
			faults.Reordered++
			delete(held, flow)
		}
	}
	for _, d := range held {
		sent = append(sent, d)
	}
	return sent, faults
}

// playWithCommands gives commands for as long as the run lasts. It shortens a run that they stop.
func playWithCommands(t *testing.T, player *Player, run *Run, lines []string) (_ Stats, given map[uint64][]string, _ error) {
	ctx, cancel := context.WithCancel(t.Context())
	given, run.AwaitStart = map[uint64][]string{}, len(lines) > 0
	planned := *run
	var commanding sync.WaitGroup
	commanding.Go(func() {
		for _, line := range lines {
			reply, err := player.Command(ctx, line)
			if err != nil {
				if ctx.Err() == nil && !errors.Is(err, engine.ErrEnded) {
					t.Errorf("%s: %v", line, err)
				}
				return
			}
			given[reply.Packet] = append(given[reply.Packet], line)
			if line == "stop" {
				run.Packets = min(run.Packets, reply.Packet)
				return
			}
		}
	})
	stats, err := player.Run(t.Context(), planned)
	cancel()
	commanding.Wait()
	return stats, given, err
}

// sortedByEngine keeps the order of each engine's packets.
func sortedByEngine(datagrams []pcap.Datagram) []pcap.Datagram {
	return slices.SortedStableFunc(slices.Values(datagrams), func(a, b pcap.Datagram) int {
		return cmp.Compare(streamgen.Item(a.Payload, 0x4101), streamgen.Item(b.Payload, 0x4101))
	})
}

// check plays the scenario's runs. take returns the packets that have arrived.
func (s *scenario) check(t *testing.T, player *Player, take func(count int) []pcap.Datagram) {
	start := uint64(0)
	for i, run := range s.runs {
		var lines []string
		if i == 0 {
			lines = s.commands
		}
		stats, commands, err := playWithCommands(t, player, &run, lines)
		want, faults := s.model(run, start, commands)
		division, swapped := player.divide(run.Shard), faults.Reordered+stats.Reordered > 0
		if division.ThreadsBy != engine.Flows { // each thread swaps only its own packets
			faults.Reordered = stats.Reordered
		}
		if err != nil || stats.Packets != uint64(len(want)) || faultsOf(stats) != faults {
			t.Fatalf("%+v, %+v, %v: the stats are %+v, want %d packets with %+v: %v",
				s.config, run, commands, stats, len(want), faults, err)
		}
		got := take(len(want))
		switch {
		case division.ThreadsBy == engine.Flows:
		case division.ThreadsBy == engine.Sources && !swapped:
			got, want = sortedByEngine(got), sortedByEngine(want)
		default:
			got, want = sortedPayloads(got), sortedPayloads(want)
		}
		sameForEachDestination(t, got, want)
		if s.config.Advance != nil {
			start += run.Packets
		}
	}
}

func TestFeaturesCrossedOnASlowQueue(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	link := testenv.NewLink(t, 0, 9000)
	for seed := range uint64(72) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := newScenario(seed, 4)
			s.config.Interface, s.config.Control = link.Near.Name, s.commands != nil
			player := s.open(t)
			log := queued(player)
			s.check(t, player, func(int) (sent []pcap.Datagram) {
				sent, log.sent = log.sent, nil
				return sent
			})
		})
	}
}

func TestFeaturesCrossedIntoAFile(t *testing.T) {
	for seed := range uint64(24) {
		s := newScenario(seed, 1)
		s.config.Mode, s.config.File = ModeFile, filepath.Join(t.TempDir(), "out.pcap")
		s.runs, s.commands = s.runs[:1], nil
		s.check(t, s.open(t), func(int) []pcap.Datagram { return readBack(t, s.config.File) })
	}
}

func TestFeaturesCrossedOnTheWire(t *testing.T) {
	for name, backend := range map[string]Config{
		"sockets": {}, "direct": {Mode: ModeVerbs}, "library": {Mode: ModeVerbs, NoDirect: true}, "xdp": {Mode: ModeXDP},
	} {
		t.Run(name, func(t *testing.T) {
			if backend.Mode == ModeVerbs && !card.Isolate(t) || !testenv.Isolate(t) {
				return
			}
			link := testenv.NewLink(t, 0, 9000)
			switch backend.Mode {
			case ModeVerbs:
				card.Load(t, card.Options{})
			case ModeXDP:
				testenv.NeedXDP(t)
			}
			var groups []string
			for flow := range modelGroups {
				groups = append(groups, modelGroup(flow).Addr().String())
			}
			sink := link.Listen(7148, groups...)
			sink.NeedRoom(16 << 20)
			for seed := range uint64(24) {
				s := newScenario(1000+seed, 2)
				s.config.Mode, s.config.NoDirect, s.config.Interface = backend.Mode, backend.NoDirect, link.Near.Name
				s.config.Control = s.commands != nil
				player := s.open(t)
				s.check(t, player, func(count int) (arrived []pcap.Datagram) {
					for _, a := range sink.Take(count) {
						arrived = append(arrived, pcap.Datagram{Dst: a.Dst, Payload: a.Payload})
					}
					return arrived
				})
				testenv.Must(t, player.Close())
			}
		})
	}
}

func chooserOf(texts []string, seed uint64) fault.Chooser {
	var rules []*fault.Rule
	for _, text := range texts {
		rule, _ := fault.Parse(text)
		if rule.Target != "" {
			rule.Samples = []bool{true, false} // the first flow, and the others
		}
		rules = append(rules, &rule)
	}
	return fault.NewChooser(rules, seed)
}
