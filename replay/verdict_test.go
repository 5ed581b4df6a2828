package replay

import (
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/pcap"
)

func TestOnlyALastingLimitPutsARateOutOfReach(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		scheduled, elapsed time.Duration
		underruns          uint64
		effort
		want bool
	}{
		"flat out":              {880 * ms, 1000 * ms, 0, effort{cpu: 1000 * ms}, true},
		"nearly there":          {920 * ms, 1000 * ms, 0, effort{cpu: 1000 * ms}, false},
		"too short to tell":     {10 * ms, 990 * ms, 0, effort{cpu: 990 * ms}, false},
		"stalled while idle":    {1000 * ms, 2000 * ms, 0, effort{spare: 1500 * ms, cpu: 1500 * ms}, false},
		"stalled while sending": {1000 * ms, 2000 * ms, 0, effort{spare: 150 * ms, cpu: 1020 * ms}, false},
		"a full link":           {1000 * ms, 2000 * ms, 0, effort{spare: 900 * ms, linkWait: 900 * ms}, true},
		"a card at line rate":   {1000 * ms, 2000 * ms, 0, effort{spare: 900 * ms, linkShare: 0.99}, true},
		"a slow disk":           {1000 * ms, 2000 * ms, 50, effort{}, true},
		"one wait for the disk": {1000 * ms, 2000 * ms, 1, effort{spare: 900 * ms}, false},
		"a live pipe":           {1000 * ms, 2000 * ms, 50, effort{livePipe: true}, false},
	} {
		if got := c.outOfReach(Stats{Packets: 1, Scheduled: c.scheduled, Elapsed: c.elapsed, Underruns: c.underruns}); got != c.want {
			t.Errorf("%s: out of reach is %v", name, got)
		}
	}
}

func TestKnownLossesFailAndSignsOfThemFailStrictRuns(t *testing.T) {
	for name, c := range map[string]struct {
		Stats
		fails [3]bool // by default, keeping going, and strictly
	}{
		"clean":             {Stats{}, [3]bool{}},
		"a closed port":     {Stats{NothingListens: true}, [3]bool{}},
		"own drops":         {Stats{OwnDrops: 1, InterfaceDrops: 1}, [3]bool{true, false, true}},
		"anybody's drops":   {Stats{InterfaceDrops: 1}, [3]bool{false, false, true}},
		"a moment's outage": {Stats{Unconfirmed: 1}, [3]bool{false, false, true}},
		"out of reach":      {Stats{OutOfReach: true}, [3]bool{true, true, true}},
		"a stall":           {Stats{Packets: 1, Scheduled: 1, Elapsed: 2}, [3]bool{false, false, true}},
	} {
		for i, criteria := range []Criteria{{}, {KeepGoing: true}, {KeepGoing: true, Strict: true}} {
			if err := criteria.Judge(c.Stats, pcap.Report{}); (err != nil) != c.fails[i] {
				t.Errorf("%s, under %+v: %v", name, criteria, err)
			}
		}
	}
}
