package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// expectTaken writes a capture with each set of flags, and compares the number of packets.
func expectTaken(t *testing.T, path string, want map[string]uint64) {
	t.Helper()
	for flags, packets := range want {
		var got replaySummary
		args := append(strings.Fields(flags), "--json", "--write", os.DevNull, "--force", path)
		testenv.Run(t, testenv.Udpreplay(t, args...)).Expect(0).Summary(&got)
		if got.Packets != packets {
			t.Errorf("%q takes %d packets, want %d", flags, got.Packets, packets)
		}
	}
}

func TestProvenCopiesAreDroppedUnlessDedupIsOff(t *testing.T) {
	t.Parallel()
	var ng capgen.Pcapng
	port := capgen.Interface{Link: capgen.LinkEthernet}
	file := slices.Concat(ng.Section(), ng.Interface(port), ng.Interface(port))
	for _, record := range capgen.Records(capgen.Numbered(10, 100)) {
		file = slices.Concat(file, ng.Enhanced(0, port, record), ng.Enhanced(1, port, record))
		record.Frame[0]++ // a likely copy
		file = append(file, ng.Enhanced(0, port, record)...)
	}
	expectTaken(t, capgen.File(t, file), map[string]uint64{"": 20, "--dedup=false": 20, "--dedup": 10, "--dedup=off": 30})
}

func TestUnclearCopiesAreAskedAbout(t *testing.T) {
	t.Parallel()
	sll := capgen.Links[slices.IndexFunc(capgen.Links, func(l capgen.Link) bool { return l.Name == "sll" })]
	var once, twice, repeated []capgen.Record
	for i, d := range capgen.Numbered(20, 100) {
		header := capgen.IPOf(&d)
		header.ID = uint32(i + 1)
		packet := header.Packet(capgen.Segment(&d))
		cooked, plain := capgen.Record{Time: d.Time, Frame: sll.Wrap(packet)}, capgen.Record{Time: d.Time, Frame: capgen.Ethernet(packet)}
		once, twice, repeated = append(once, cooked), append(twice, cooked, cooked), append(repeated, plain, plain)
	}
	form := capgen.Pcap{Link: uint32(sll.Type)}
	single, doubled := capgen.File(t, form.Bytes(once...)), capgen.File(t, form.Bytes(twice...))
	testenv.Run(t, testenv.Udpreplay(t, "--write", os.DevNull, "--force", doubled)).Expect(1, "20 packets more than once", "--dedup=off")
	expectTaken(t, doubled, map[string]uint64{"--dedup": 20, "--dedup=off": 40})
	expectTaken(t, single, map[string]uint64{single: 40, "--merge " + single: 40})
	expectTaken(t, capgen.File(t, capgen.Plain.Bytes(repeated...)), map[string]uint64{"": 40})
}

func TestProvenMergesAreSplitUnlessSplitIsOff(t *testing.T) {
	t.Parallel()
	sent := streamgen.SPEAD{PacketsPerHeap: 2}.Datagrams(500)
	path := capgen.Write(t, slices.Concat(sent[:900], streamgen.Merge(sent[900:], 10)))
	expectTaken(t, path, map[string]uint64{"": 1000, "--split off": 910, "--split spead": 1000, "--skip 905 --limit 90": 90})
	testenv.Run(t, testenv.Udpreplay(t, "info", path)).Expect(0, "split 10 records that offload had merged into 100 datagrams")
}

func TestACaptureThatLostMuchOfItsUDPIsRefused(t *testing.T) {
	t.Parallel()
	cut := func(count, all int) string {
		records := capgen.Records(capgen.Numbered(all, 100))
		for i := range count {
			records[i].Frame, records[i].Lost = records[i].Frame[:64], len(records[i].Frame)-64
		}
		return capgen.File(t, capgen.Plain.Bytes(records...))
	}
	for _, path := range []string{cut(11, 12), cut(101, 1000)} {
		testenv.Run(t, testenv.Udpreplay(t, "--write", os.DevNull, "--force", path)).Expect(1, "too much", "--pad", "--salvage")
		testenv.Run(t, testenv.Udpreplay(t, "info", path)).Expect(0, "too much")
	}
	expectTaken(t, cut(11, 12), map[string]uint64{"--salvage": 1, "--pad": 12})
	expectTaken(t, cut(10, 11), map[string]uint64{"": 1})
	expectTaken(t, cut(100, 500), map[string]uint64{"": 400})
	expectTaken(t, cut(101, 1100), map[string]uint64{"": 999, "--skip 990": 9})
}

func TestATimeWithNoZoneMustLieInTheCapture(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--until=23:13:20.1", "--until=2023-11-14 23:13", "--until=0:40", "--from=23:13",
		"--from=2023-11-14 17:13"} {
		testenv.Run(t, testenv.Udpreplay(t, "info", flag, samplePath)).Expect(1, "lasts from 2023-11-14 22:13:20", "add the zone")
	}
	expectTaken(t, samplePath, map[string]uint64{
		"--until 1700000000.04": 40, "--until 23:13Z": 150, "--from 22:13 --until 22:14": 150, "--until 10m": 150,
	})
}

func TestASizeToGenerateMayHaveAUnit(t *testing.T) {
	t.Chdir(t.TempDir())
	testenv.Must(t, os.WriteFile("1k", nil, 0o644))
	for operand, want := range map[string]int{"8k": 8192, "8KiB": 8192, "8kB": 8000, "100": 100, "1k": 0, "1.5": 0, "k": 0} {
		if size, generated := generatedSize([]string{operand}); generated != (want > 0) || generated && size != want {
			t.Errorf("%s gives %d, %v", operand, size, generated)
		}
	}
}
