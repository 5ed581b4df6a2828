package receive_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/fakeverbs"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
	"github.com/udpreplay/udpreplay/receive"
	"github.com/udpreplay/udpreplay/replay"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// exchange replays datagrams to a receiver, and returns what both ends say.
func exchange(t *testing.T, datagrams []pcap.Datagram, config replay.Config, run replay.Run,
	listening receive.Config) (replay.Stats, receive.Result) {
	receiver, err := receive.Open(t.Context(), listening)
	testenv.Must(t, err)
	defer func() { testenv.Must(t, errors.Join(receiver.Close(), receiver.Close())) }()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	results := make(chan receive.Result, 1)
	go func() {
		result, err := receiver.Run(ctx, receive.Limits{})
		results <- result
		if err != nil {
			t.Error(err)
		}
	}()
	if listening.Mode == receive.ModeRDMA {
		config.Mode, config.Peer = replay.ModeRDMA, receiver.Endpoints()[0].String()
	} else {
		config.Destination = receiver.Endpoints()[0]
	}
	player := must(replay.Open(t.Context(), must(pcap.Open(pcap.Options{}, capgen.Write(t, datagrams))), config))
	stats, err := player.Run(t.Context(), run)
	testenv.Must(t, errors.Join(err, player.Close()))
	if listening.Mode != receive.ModeRDMA {
		stop()
	}
	result := <-results
	if _, err := receiver.Run(ctx, receive.Limits{}); err == nil || receiver.Progress() != result.Totals {
		t.Errorf("a second run gives %v, after %+v", err, receiver.Progress())
	}
	return stats, result
}

func TestSPEADLossIsCountedInPacketsToo(t *testing.T) {
	datagrams := streamgen.SPEAD{Engines: 2, PacketsPerHeap: 4, DataSize: 16}.Datagrams(5)
	recording := filepath.Join(t.TempDir(), "got.pcap.zst")
	stats, result := exchange(t, datagrams, replay.Config{Advance: []string{"spead"}},
		replay.Run{Repeat: 5, Faults: replay.Faults{Drop: 0.3, Seed: 3}},
		receive.Config{Sequence: []string{"spead"}, File: recording})
	// Loss before a source's first packet or after its last cannot be seen.
	if unseen := stats.Dropped - result.MissingPackets; unseen > 4 || result.Missing >= result.MissingPackets || len(result.Sources) != 2 ||
		result.Packets != stats.Packets || result.Recorded != stats.Packets || result.Verdict == nil {
		t.Errorf("sent %+v, received %+v", stats, result)
	}
}

func TestFeaturesCrossedOverRDMA(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	fakeverbs.Load(t, fakeverbs.Options{})
	for features := range 8 {
		config, run := replay.Config{Advance: []string{"u64le@0"}, Memory: int64(features&1) << 21}, replay.Run{Repeat: 3,
			PPS: float64(features & 2 * 100e3)}
		if features&4 != 0 {
			run.Faults = replay.Faults{Drop: 0.05, Duplicate: 0.05, Reorder: 0.1, Seed: 2}
		}
		stats, result := exchange(t, capgen.Numbered(500, 5000), config, run,
			receive.Config{Mode: receive.ModeRDMA, Sequence: config.Advance})
		if result.Packets != stats.Packets || result.Missing != stats.Dropped ||
			result.Duplicated != stats.Duplicated || result.Reordered != stats.Reordered ||
			(result.Verdict == nil) != (features&4 == 0) {
			t.Errorf("%+v, %+v: sent %+v, received %+v", config, run, stats, result)
		}
	}
}

func TestSilenceFailsOnlyWhereSomethingWasExpected(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		receive.Config
		receive.Limits
		verdict string
	}{
		{verdict: "<nil>"},
		{Limits: receive.Limits{Duration: time.Hour}, verdict: "<nil>"},
		{Limits: receive.Limits{Duration: time.Millisecond}, verdict: "nothing arrived within 1ms"},
		{Config: receive.Config{Sequence: []string{"rtp"}, Endpoints: []netip.AddrPort{netip.MustParseAddrPort("[::ffff:127.0.0.1]:0")}},
			verdict: "nothing arrived, so"},
	} {
		receiver, ctx := must(receive.Open(t.Context(), c.Config)), ended
		if c.Duration == time.Millisecond {
			ctx = t.Context()
		}
		if result, err := receiver.Run(ctx, c.Limits); err != nil || !strings.Contains(fmt.Sprint(result.Verdict), c.verdict) ||
			!receiver.Endpoints()[0].Addr().Is4() {
			t.Errorf("%+v: the verdict is %v, with %v", c, result.Verdict, err)
		}
		testenv.Must(t, receiver.Close())
	}
}

func TestSettingsThatMakeNoSense(t *testing.T) {
	for _, config := range []receive.Config{
		{Mode: 9}, {Depth: -1}, {Sequence: []string{"nonsense"}}, {Sequence: []string{"rtp"}, Expect: replay.Zeros{}},
		{Mode: receive.ModeRDMA, Endpoints: make([]netip.AddrPort, 2)},
	} {
		if _, err := receive.Open(t.Context(), config); !errors.Is(err, receive.ErrInvalid) {
			t.Errorf("%+v gives %v", config, err)
		}
	}
}
