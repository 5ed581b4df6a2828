package socket

import (
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/internal/packet/route"
)

func TestInterfaceDropsLeaveOutASwitchsOwnFrames(t *testing.T) {
	type stats = netlink.LinkStatistics
	const bond, member = 1, 2
	w := InterfaceWatch{
		layers: [][]*route.Interface{{{Index: bond}}, {{Index: member}}},
		before: interfaceCounts{byIndex: map[int]*stats{bond: {}, member: {}}, backlog: 1<<32 - 1},
	}
	for name, c := range map[string]struct {
		stats
		backlog uint32
		want    uint64
	}{
		"unknown protocols":      {stats{RxDropped: 30}, 0, 0},
		"and a full backlog":     {stats{RxDropped: 30}, 2, 2},
		"another link's backlog": {stats{}, 2, 0},
		"a full ring":            {stats{RxDropped: 30, RxMissedErrors: 1, RxFifoErrors: 1}, 0, 1},
		"counted as dropped":     {stats{RxDropped: 5000}, 0, 5000},
	} {
		now := interfaceCounts{byIndex: map[int]*stats{bond: &c.stats, member: &c.stats}, backlog: w.before.backlog + c.backlog}
		if got := w.dropsUntil(now, time.Minute); got != c.want {
			t.Errorf("%s: %d drops, want %d", name, got, c.want)
		}
	}
}
