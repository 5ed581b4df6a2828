package replay

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/pcap"
)

func inOneFlow(datagrams []pcap.Datagram) []pcap.Datagram {
	for i := range datagrams {
		datagrams[i].Src = netip.MustParseAddrPort("192.0.2.1:1")
	}
	return datagrams
}

// divisible has streams of one flow, with what must stay whole on one of three hosts or threads.
var divisible = []struct {
	unit, rule string
	sender     streamgen.Sender
	whole      func(payload []byte) int64
}{
	{"source", "spead", streamgen.SPEAD{Engines: 3, PacketsPerHeap: 4, DataSize: 4000}, func(p []byte) int64 { return streamgen.Item(p, 0x4101) }},
	{"heap", "spead", streamgen.SPEAD{PacketsPerHeap: 5, ItemsOnce: true, DataSize: 4000}, func(p []byte) int64 { return streamgen.Item(p, 1) }},
	{"source", "vdif:fps=1000", streamgen.VDIF{Threads: 6, DataSize: 4000}, func(p []byte) int64 { return int64(p[14]) }},
}

// checkParts wants even parts that add up to the whole, with each unit in one of them and in order.
func checkParts(t *testing.T, parts [][]pcap.Datagram, whole []pcap.Datagram, unitOf func([]byte) int64) {
	t.Helper()
	sameInOrder(t, sortedPayloads(slices.Concat(parts...)), sortedPayloads(whole))
	for i, part := range parts {
		if len(part) < len(whole)/len(parts)*8/10 {
			t.Errorf("part %d has %d of %d packets", i, len(part), len(whole))
		}
		if unitOf == nil {
			continue
		}
		units := map[int64]bool{}
		for _, d := range part {
			units[unitOf(d.Payload)] = true
		}
		sameInOrder(t, part, slices.DeleteFunc(slices.Clone(whole), func(d pcap.Datagram) bool { return !units[unitOf(d.Payload)] }))
	}
}

func TestShardsDealWholeSourcesOrElseWholeHeaps(t *testing.T) {
	for _, c := range divisible {
		for _, rules := range [][]string{{c.rule}, nil} {
			capture, passes := inOneFlow(c.sender.Datagrams(70)), uint64(2*len(rules)+1)
			var parts [][]pcap.Datagram
			for index, memory := range []int64{0, MinMemory, 16 << 20} { // hosts need not store it alike
				config := Config{WholeSources: true, Advance: rules, Memory: memory}
				part, _ := written(t, capture, config, Run{Repeat: passes, Shard: Shard{Index: index, Count: 3}})
				parts = append(parts, part)
			}
			checkParts(t, parts, c.sender.Datagrams(70*int(passes)), c.whole)
		}
	}
}

func TestThreadsDivideOneFlow(t *testing.T) {
	play := func(t *testing.T, config Config, capture []pcap.Datagram) (parts [][]pcap.Datagram, description string) {
		config.Threads, config.UseDestination = 3, true
		player := open(t, &list{datagrams: inOneFlow(capture)}, config)
		var logs []*sentLog
		replaceSenders(player, func(send.Sender) send.Sender {
			logs = append(logs, new(sentLog))
			return &queue{paths: player.output.Paths, log: logs[len(logs)-1]}
		})
		_, err := player.Run(t.Context(), Run{Repeat: 4, OnStart: func(text string) { description = text }})
		testenv.Must(t, err)
		for _, log := range logs {
			parts = append(parts, log.sent)
		}
		return parts, description
	}
	for i, c := range divisible {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			forStorage(t, func(t *testing.T, config Config) {
				config.Advance = []string{c.rule}
				parts, description := play(t, config, c.sender.Datagrams(75))
				checkParts(t, parts, c.sender.Datagrams(300), c.whole)
				if !strings.Contains(description, "on 3 threads, with each "+c.unit+" in order") {
					t.Error(description)
				}
			})
		})
	}
	frames := streamgen.VDIF{Threads: 3}.Datagrams(20)
	if _, description := play(t, Config{}, frames); !strings.Contains(description, "on 3 threads, with each source in order") {
		t.Errorf("without a rule: %s", description)
	}
	counter := streamgen.Counter{}
	parts, _ := play(t, Config{ThreadsBy: DividePackets, Advance: []string{"u64be@0"}}, counter.Datagrams(1920))
	checkParts(t, parts, counter.Datagrams(4*1920), nil)
	for _, config := range []Config{{}, {ThreadsBy: DivideFlows}} {
		capture := map[Division][]pcap.Datagram{DivideWhole: counter.Datagrams(100), DivideFlows: array.Datagrams(5)}[config.ThreadsBy]
		if parts, description := play(t, config, capture); len(parts[0]) != 4*len(capture) || !strings.Contains(description, "on 1 of 3 threads") {
			t.Errorf("%s: the first has %d packets", description, len(parts[0]))
		}
	}
}
