package egress

import (
	"math"
	"testing"

	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/tx/send/socket"
)

func TestOwnDropsAreToldFromOtherPrograms(t *testing.T) {
	queue := func(drops uint64, passed uint32) deviceCounters {
		return deviceCounters{route.Counters{Drops: drops, Passed: passed, HasQueue: true}, true}
	}
	bare, upper := deviceCounters{route.Counters{Drops: 3}, true}, deviceCounters{Counters: route.Counters{Drops: 3}}
	for name, c := range map[string]struct {
		layers        [][]deviceCounters
		sent, retried uint64
		want          Drops
	}{
		"GSO buffers":           {[][]deviceCounters{{queue(3, 616)}}, 1000, 0, Drops{384, 384}},
		"another program's":     {[][]deviceCounters{{queue(3, 1200)}}, 1000, 0, Drops{3, 0}},
		"all sent again":        {[][]deviceCounters{{queue(3, 1000)}}, 1000, 3, Drops{}},
		"hidden among retries":  {[][]deviceCounters{{queue(3, 998)}}, 1000, 9, Drops{2, 2}},
		"two links":             {[][]deviceCounters{{queue(3, 497), queue(0, 500)}}, 1000, 0, Drops{3, 3}},
		"one has no queue":      {[][]deviceCounters{{bare, queue(0, 900)}}, 1000, 0, Drops{3, 0}},
		"counted in two layers": {[][]deviceCounters{{upper}, {queue(3, 997)}}, 1000, 0, Drops{3, 3}},
		"led away by a filter":  {[][]deviceCounters{{queue(0, 0)}}, 1000, 0, Drops{}},
		"the count has wrapped": {[][]deviceCounters{{queue(3, math.MaxUint32)}}, 5<<32 + 2, 0, Drops{3, 3}},
	} {
		if got := dropsOf(c.layers, socket.Feedback{Outbound: c.sent, Retried: c.retried}); got != c.want {
			t.Errorf("%s: %+v, want %+v", name, got, c.want)
		}
	}
}
