package main

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestDescribedStreamsPlayLiveByTheirPrintedCommand(t *testing.T) {
	t.Parallel()
	names := []string{"lofar", "drx", "mark5b", "velodyne", "ouster", "hesai"}
	for _, file := range []string{"ata-voltages", "project8"} {
		names = append(names, "file="+filepath.Join(testenv.Root(), "testdata", "descriptions", file+".toml"))
	}
	for _, name := range names {
		folder := t.TempDir()
		var made genSummary
		inShell(t, folder, "udpreplay gen "+shellQuote(name)+" --steps 16 --json --write made.pcap 7148").Expect(0).Summary(&made)
		inShell(t, folder, strings.Replace(made.Command, "--repeat 0", "--repeat 3 --write live.pcap", 1)).
			Expect(0, "at the times that the packets name")
		var found inspection
		inShell(t, folder, "udpreplay info --json live.pcap --sequence "+shellQuote(name)).Expect(0).Summary(&found)
		if p := found.Payload; found.Packets != 3*made.Packets || p.Sources != 1 || p.Missing+p.Duplicated+p.Unchecked > 0 {
			t.Errorf("%s: gen says %+v, and info finds %+v", name, made, found)
		}
	}
}

func TestADescriptionsNamesWorkBeforeItsRule(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	inShell(t, folder, `udpreplay info --describe drx | sed 's/^beam =/dish =/' >own.toml &&
		udpreplay gen file=own.toml --antennas 2 --steps 4 --write made.pcap 7148 &&
		udpreplay --match dish=2 --clone dish=4-6 --fault dish=5,silence --fault dish=6,clock=1 \
			--advance=file=own.toml:start=0 --repeat 2 --write sent.pcap made.pcap`).Expect(0)
	var got, want []string
	for n, payload := range payloadsInFile(t, filepath.Join(folder, "sent.pcap")) {
		got = append(got, fmt.Sprint(payload[4]&7, binary.BigEndian.Uint64(payload[16:])/40960))
		want = append(want, fmt.Sprint(4+n%2*2, n/2+n%2))
	}
	if len(got) != 16 || fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("the dishes and steps are %q, want %q", got, want)
	}
	inShell(t, folder, "udpreplay info --describe spead").Expect(2, strings.Join(format.DescribedNames(), ", "))
}

func TestInfoSaysThatADescriptionDoesNotFit(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	inShell(t, folder, `printf 'version = 1\nname = "Dish"\ncounter = { at = "u64be@0", step = 2 }\n' >right.toml &&
		udpreplay gen file=right.toml --steps 9 --write made.pcap 7148`).Expect(0)
	for _, mistake := range []string{"s/be@/le@/", "s/step.=.2/step=4/"} {
		inShell(t, folder, "sed "+mistake+" right.toml >wrong.toml && udpreplay info --sequence file=wrong.toml made.pcap").
			Expect(0, "file=wrong.toml does not find a steadily rising count")
	}
	inShell(t, folder, "udpreplay --advance file=right.toml,start=4 made.pcap").Expect(2, "options follow a colon")
	const hint = "the next timestamp is 18; start=18 in the rule of --advance goes on from there"
	inShell(t, folder, "udpreplay --advance file=right.toml --write sent.pcap made.pcap").Expect(0, hint)
}
