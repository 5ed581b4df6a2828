package replay

import (
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/pcap"
)

var group = netip.MustParseAddrPort("239.1.0.1:7148")

func TestFrameLoopsAllocateNothing(t *testing.T) {
	for name, config := range map[string]Config{"direct": {Mode: ModeVerbs}, "library": {Mode: ModeVerbs, NoDirect: true}, "xdp": {Mode: ModeXDP}} {
		t.Run(name, func(t *testing.T) {
			if config.Mode == ModeVerbs && !card.Isolate(t) || !testenv.Isolate(t) {
				return
			}
			link := testenv.NewLink(t, 0, 1500)
			if config.Mode == ModeVerbs {
				card.Load(t, card.Options{Mode: card.Null})
			} else {
				testenv.NeedXDP(t)
			}
			config.Interface, config.Destination, config.Advance = link.Near.Name, group, []string{"u64le@0"}
			checkLoopAllocatesNothing(t, open(t, &list{datagrams: capgen.Numbered(100, 16)}, config))
		})
	}
}

// A hastyClock ends each wait at once. Telling the time costs what it really does.
type hastyClock struct {
	pace.VirtualClock
	start time.Time
}

func (c *hastyClock) Now() int64 { return c.Time + min(int64(time.Since(c.start)), 0) }

// BenchmarkPacedFrames gives the time that a paced run spends outside its waits,
// with one frame in each chain. `make bench` runs it on the emulated card, and
// takes the card's own time off.
func BenchmarkPacedFrames(b *testing.B) {
	path := os.Getenv("UDPREPLAY_BENCH_CAPTURE")
	if path == "" {
		testenv.Missing(b, "the capture and the card of make bench")
	}
	capture, err := pcap.Open(pcap.Options{}, path)
	testenv.Must(b, err)
	player := open(b, capture, Config{Mode: ModeVerbs, Interface: "near0", Destination: group, Advance: []string{"spead"}})
	player.testClock = &hastyClock{start: time.Now()}
	b.ResetTimer()
	stats, err := player.Run(b.Context(), Run{PPS: 1e6, Packets: uint64(b.N)})
	b.StopTimer()
	if err != nil || stats.Packets != uint64(b.N) {
		b.Fatal(stats, err)
	}
}
