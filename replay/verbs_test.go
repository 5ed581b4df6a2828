package replay

import (
	"net/netip"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/fakeverbs"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestFrameLoopsAllocateNothing(t *testing.T) {
	for name, mode := range map[string]Mode{"verbs": ModeVerbs, "xdp": ModeXDP} {
		t.Run(name, func(t *testing.T) {
			if !testenv.Isolate(t) {
				return
			}
			link := testenv.NewLink(t, 0, 1500)
			if mode == ModeVerbs {
				fakeverbs.New(t, fakeverbs.Options{Null: true}).Load()
			} else {
				testenv.NeedXDP(t)
			}
			config := Config{Mode: mode, Interface: link.Near.Name, Destination: netip.MustParseAddrPort("239.1.0.1:7148"), Advance: []string{"u64le@0"}}
			checkLoopAllocatesNothing(t, open(t, &list{datagrams: capgen.Numbered(100, 16)}, config))
		})
	}
}
