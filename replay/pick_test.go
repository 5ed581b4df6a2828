package replay

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

func TestShardsAddUpToTheWholeRun(t *testing.T) {
	datagrams := streamgen.SPEAD{Groups: 4, PacketsPerHeap: 2, Start: true, Stop: true, DataSize: 64}.Datagrams(8)
	config := Config{Advance: []string{"spead"}}
	run := Run{PPS: 1000, Duration: 1600 * ms, Faults: Faults{Drop: 0.01, Duplicate: 0.01}}
	sorted := func(played []pcap.Datagram) []pcap.Datagram {
		slices.SortFunc(played, func(a, b pcap.Datagram) int { return bytes.Compare(a.Payload, b.Payload) })
		return played
	}
	whole, _ := written(t, datagrams, config, run)
	for _, shard := range []Shard{{Count: 3}, {Count: 3, ByFlow: true}, {Count: 6, ByFlow: true}} {
		var parts []pcap.Datagram
		for shard.Index = range shard.Count {
			run.Shard = shard
			part, _ := written(t, datagrams, config, run)
			if flows := 4; len(part) == 0 != (shard.Index >= flows) {
				t.Fatalf("%+v has %d packets", shard, len(part))
			}
			parts = append(parts, part...)
		}
		sameInOrder(t, sorted(parts), sorted(whole))
		if !slices.Equal(timesOf(parts), timesOf(whole)) {
			t.Errorf("%+v: the shards' times are not the whole run's", shard)
		}
	}
}

func TestFaultsAreCountedAsTheyHappen(t *testing.T) {
	const packets, flows = 20000, 4
	datagrams, config := dealt(100, 8, flows), Config{Advance: []string{"u64le@0+100"}}
	run := Run{PPS: 1000, Packets: packets, Faults: Faults{Drop: 0.01, Duplicate: 0.02, Reorder: 0.03, Seed: 7}}
	played, stats := written(t, datagrams, config, run)

	seen, highest := map[uint64]bool{}, [flows]uint64{}
	var found faultCounts
	for _, d := range played {
		switch n := binary.LittleEndian.Uint64(d.Payload); {
		case seen[n]:
			found.duplicated++
		case n < highest[n%flows]:
			seen[n] = true
			found.reordered++
		default:
			seen[n], highest[n%flows] = true, n
			if late := d.Time.Sub(epoch).Milliseconds() - int64(n); late < 0 || late >= flows*3 {
				t.Fatalf("packet %d has left its place in time by %d ms", n, late)
			}
		}
	}
	found.dropped = packets - uint64(len(seen))
	if found != (faultCounts{stats.Dropped, stats.Duplicated, stats.Reordered}) {
		t.Fatalf("found %+v, but the stats are %+v", found, stats)
	}
	late, newest := uint64(0), uint64(0) // as one socket for all flows would see it
	for i, d := range played {
		n := binary.LittleEndian.Uint64(d.Payload)
		if newest = max(newest, n); n < newest && !bytes.Equal(d.Payload, played[i-1].Payload) {
			late++
		}
	}
	if late != stats.Reordered {
		t.Errorf("%d packets come after a later one, and %d are counted", late, stats.Reordered)
	}
	for share, count := range map[float64]uint64{0.01: found.dropped, 0.02: found.duplicated, 0.03: found.reordered} {
		if ratio := float64(count) / packets / share; ratio < 0.8 || ratio > 1.2 {
			t.Errorf("%d faults for a share of %v", count, share)
		}
	}
	again, _ := written(t, datagrams, config, run)
	sameInOrder(t, again, played)
	run.Faults.Seed++
	if _, other := written(t, datagrams, config, run); other.Dropped == stats.Dropped && other.Reordered == stats.Reordered {
		t.Error("another seed gives the same faults")
	}
}

func TestRegroupKeepsEachDestinationInOrder(t *testing.T) {
	datagrams := dealt(4096, 8, 8)
	player := open(t, &list{datagrams: datagrams}, Config{UseDestination: true, Regroup: true})
	log := queued(player)
	_, err := player.Run(t.Context(), Run{})
	testenv.Must(t, err)
	sameForEachDestination(t, log.sent, datagrams)
	for i, d := range log.sent {
		if d.Dst != datagrams[i%1024/128].Dst {
			t.Fatalf("packet %d goes to %v", i, d.Dst)
		}
	}
}

func TestMappingRewrites(t *testing.T) {
	for _, c := range [][3]string{
		{"239.9.0.1:7148=127.0.0.1:7300", "239.9.0.1:7148", "127.0.0.1:7300"},
		{"239.9.0.1:7148=127.0.0.1:7300", "239.9.0.1:7149", ""},
		{"239.9.0.0/24=239.9.1.0/24", "239.9.0.77:1", "239.9.1.77:1"},
		{"239.9.0.0/22=239.8.4.0/22:5", "239.9.3.77:1", "239.8.7.77:5"},
		{"239.9.0.0/24=239.9.1.0/24", "239.9.2.77:1", ""},
		{"239.9.0.0/24=[ff05::100]/120", "239.9.0.1:1", "[ff05::101]:1"},
		{":7148=:7150", "[::1]:7148", "[::1]:7150"},
		{"*=127.0.0.1", "[ff05::1]:9", "127.0.0.1:9"},
		{"*:9=::1", "192.0.2.1:9", "[::1]:9"},
		{"[ff05::1]:9=[::1]:10", "[ff05::1]:9", "[::1]:10"},
		{"ff05::/16:9=127.0.0.2", "[ff05::1]:9", "127.0.0.2:9"},
	} {
		mapping, err := ParseMapping(c[0])
		testenv.Must(t, err)
		if got, ok := mapping.apply(netip.MustParseAddrPort(c[1])); ok != (c[2] != "") || ok && got.String() != c[2] {
			t.Errorf("%s turns %s into %v, %v", c[0], c[1], got, ok)
		}
	}
	for _, text := range []string{"", "=", "*", "*=", "*=*", "=:1", ":0=:1", ":1=:70000", "*=10.0.0.0/8", "10.0.0.0/8=10.0.0.0/9", "a=b", "1.2.3=:1"} {
		if _, err := ParseMapping(text); err == nil {
			t.Errorf("%q is taken", text)
		}
	}
}

func FuzzParseMapping(f *testing.F) {
	f.Add("239.9.0.0/24:1=[ff05::100]/120:2")
	f.Fuzz(func(t *testing.T, text string) {
		if mapping, err := ParseMapping(text); err == nil {
			if got, _ := mapping.apply(netip.MustParseAddrPort("239.9.0.1:1")); !got.IsValid() || got.Port() == 0 {
				t.Fatalf("%q gives %v", text, got)
			}
		}
	})
}

func TestEveryDatagramIsSentOrCounted(t *testing.T) {
	datagrams := dealt(8, 10, 4)
	datagrams[0].Dst = netip.MustParseAddrPort("127.0.0.1:0")
	datagrams[1].Payload = make([]byte, 65508)
	rule, _ := ParseMapping("127.0.0.1=127.0.0.2")
	datagrams[2].Dst = netip.MustParseAddrPort("127.0.0.9:1")
	var player *Player
	played, _ := written(t, datagrams, Config{Map: []Mapping{rule}}, Run{}, func(p *Player) { player = p })
	var reasons []string
	for _, skipped := range player.Input().Skipped {
		reasons = append(reasons, strings.Repeat(skipped.Reason, int(skipped.Packets)))
	}
	if len(played) != 5 || played[0].Dst.String() != "127.0.0.2:7003" || !slices.Equal(reasons, []string{"unmapped", "bad_destination", "too_long"}) {
		t.Errorf("played %d, skipped %v", len(played), reasons)
	}

	idle, _ := ParseMapping(":1234=:1")
	if _, err := Open(t.Context(), &list{datagrams: datagrams}, Config{Map: []Mapping{rule, idle}}); err == nil || !strings.Contains(err.Error(), ":1234=:1") {
		t.Errorf("a rule that matches nothing gives %v", err)
	}
	var empty *EmptyError
	if _, err := Open(t.Context(), &list{datagrams: datagrams[1:2]}, Config{}); !errors.As(err, &empty) || len(empty.Input.Skipped) != 1 {
		t.Errorf("nothing to send gives %v", err)
	}
}
