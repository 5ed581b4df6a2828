package receive_test

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
	"github.com/udpreplay/udpreplay/receive"
)

// queued sends all datagrams to the receiver's first endpoint before it begins to read.
func queued(t *testing.T, config receive.Config, limits receive.Limits, datagrams []pcap.Datagram) receive.Result {
	receiver := must(receive.Open(t.Context(), config))
	defer receiver.Close()
	conn := must(net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(receiver.Endpoints()[0])))
	defer conn.Close()
	for _, d := range datagrams {
		must(conn.Write(d.Payload))
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	return must(receiver.Run(ended, limits))
}

func TestOwnDropsFailACheckOrARecording(t *testing.T) {
	file, counter := filepath.Join(t.TempDir(), "got.pcap"), []string{"u64le@0"}
	for name, c := range map[string]struct {
		receive.Config
		receive.Limits
		verdict string
	}{
		"a count":                 {verdict: "<nil>"},
		"a strict count":          {Config: receive.Config{Strict: true}, verdict: "the check failed: this host dropped"},
		"a check":                 {Config: receive.Config{Sequence: counter}, verdict: "the check failed: this host dropped"},
		"a watch":                 {Config: receive.Config{MinSources: 1}, verdict: "the check failed: this host dropped"},
		"a recording":             {Config: receive.Config{File: file}, verdict: "the recording may be incomplete: this host dropped"},
		"drops after its packets": {Config: receive.Config{Sequence: counter}, Limits: receive.Limits{Packets: 3}, verdict: "<nil>"},
	} {
		c.BufferSize = 16 << 10
		got := queued(t, c.Config, c.Limits, capgen.Numbered(100, 1000))
		if got.Dropped == 0 || got.Missing != 0 || !strings.HasPrefix(fmt.Sprint(got.Verdict), c.verdict) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestACheckMustCoverMostPackets(t *testing.T) {
	heaps := streamgen.SPEAD{}.Datagrams(10)
	for others, verdict := range map[int]string{10: "<nil>", 11: "the check failed: only 10 of 21 packets could be checked"} {
		got := queued(t, receive.Config{Sequence: []string{"spead"}}, receive.Limits{}, append(heaps, capgen.Numbered(others, 8)...))
		if !strings.HasPrefix(fmt.Sprint(got.Verdict), verdict) {
			t.Errorf("beside %d others: %+v", others, got)
		}
	}
}

func TestAVerdictGivesItsUnits(t *testing.T) {
	heaps := streamgen.SPEAD{PacketsPerHeap: 2}.Datagrams(10)
	got := queued(t, receive.Config{Sequence: []string{"spead"}}, receive.Limits{}, append(heaps[:6:6], append(heaps[12:], heaps[19])...))
	if want := "the check failed: 3 missing heaps (6 packets), 1 duplicated packet"; fmt.Sprint(got.Verdict) != want {
		t.Errorf("the verdict is %v, want %s", got.Verdict, want)
	}
}

func TestARepeatedGroupAndAHugeBuffer(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	link, group := testenv.NewLink(t, 0, 1500), netip.MustParseAddrPort("239.1.0.1:7148")
	mapped := netip.AddrPortFrom(netip.AddrFrom16(group.Addr().As16()), group.Port())
	config := receive.Config{Endpoints: []netip.AddrPort{group, group, mapped}, Interface: "near0", BufferSize: 1 << 31}
	receiver := must(receive.Open(t.Context(), config))
	defer receiver.Close()
	link.AtFar(func() {
		conn := must(net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(link.Far.IPv4)}))
		defer conn.Close()
		for _, d := range capgen.Numbered(50, 1000) {
			must(conn.WriteToUDPAddrPort(d.Payload, group))
		}
	})
	got := must(receiver.Run(t.Context(), receive.Limits{Idle: 200e6, Duration: 10e9}))
	if got.Packets != 50 || got.Dropped != 0 || len(receiver.Endpoints()) != 1 {
		t.Errorf("%v: %+v", receiver, got)
	}
}
