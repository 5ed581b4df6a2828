package nictest

import (
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/doctor"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// The run must wait for the queue to drain, and never fill it so far that it drops.
func TestASlowLinkLosesNothing(t *testing.T) {
	slow.plugIn(t)
	for _, discipline := range []string{"fq_codel", "fq", "pfifo_fast"} {
		t.Run(discipline, func(t *testing.T) {
			slow.setQueue(t, discipline)
			expectCheck(t, slow, "queueing discipline", doctor.OK, discipline+" on slow")
			slow.expectExact(t, runs(1500, 64))
			slow.expectExact(t, runs(600, 1400), "--no-gso")
		})
	}
}

// Under pause frames, a link is slower than it claims.
func TestALinkThatOverstatesItsSpeedLosesNothing(t *testing.T) {
	slow.plugIn(t)
	runf(t, "ethtool -s slow speed 10000 duplex full autoneg off")
	slow.setQueue(t, "fq_codel")
	slow.expectExact(t, runs(1000, 1400))
}

func TestWhatAShaperDropsIsCounted(t *testing.T) {
	const packets = 1000
	virtio.plugIn(t)
	for _, discipline := range []string{"tbf rate 10mbit burst 16k limit 30k", "cake bandwidth 10mbit", "fq_codel limit 4"} {
		t.Run(strings.Fields(discipline)[0], func(t *testing.T) {
			virtio.setQueue(t, discipline)
			cable := virtio.tap(t)
			result := testenv.Run(t, testenv.Udpreplay(t, "--json", "--host", farIPv4, "--repeat", "1000", "1400"))
			carried := len(cable.payloads())
			var claimed summary
			result.Summary(&claimed)
			if claimed.Packets-claimed.Drops != carried || (result.Status == 0) != (carried == packets) {
				t.Errorf("the cable carried %d, the status is %d, and the summary %+v:\n%s", carried, result.Status, claimed, result.Stderr)
			}
		})
	}
}

func TestAPulledCableFailsTheRun(t *testing.T) {
	for _, c := range []struct {
		name, mode string
		card       card
	}{
		{"sockets", "socket", e1000e},
		{"copy", "xdp", virtio},
		{"zero-copy", "xdp", virtio},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.card.plugIn(t)
			if c.name == "zero-copy" {
				c.card.attachXDP(t)
			}
			cable := c.card.tap(t)
			replay := testenv.Start(t, testenv.Udpreplay(t, "--mode", c.mode, "--host", farIPv4, "--pps", "200", "--duration", "100s", "1400"))
			eventually(t, "the first packets", func() bool { return len(cable.payloads()) > 0 })
			c.card.setCable(t, false)
			defer c.card.setCable(t, true)
			if result := replay.Wait(); result.Status == 0 || !strings.Contains(result.Stderr, c.card.name) {
				t.Errorf("exit status %d:\n%s", result.Status, result.Stderr)
			}
		})
	}
}
