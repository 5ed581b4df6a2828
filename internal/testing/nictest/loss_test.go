package nictest

import (
	"fmt"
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
			slow.expectExact(t, runs(1000, 64), "--strict")
			slow.expectExact(t, runs(400, 1400), "--strict", "--no-gso")
		})
	}
}

// Under pause frames, a link is slower than it claims.
func TestALinkThatOverstatesItsSpeedLosesNothing(t *testing.T) {
	slow.plugIn(t)
	runf(t, "ethtool -s slow speed 10000 duplex full autoneg off")
	slow.setQueue(t, "fq_codel")
	slow.expectExact(t, runs(700, 1400), "--strict")
}

// How much a queue drops depends on the emulator's speed. Whatever it is, the run must own up to it.
func TestWhatAQueueDropsIsCounted(t *testing.T) {
	const packets = 1500
	allLost := 0
	for _, c := range []struct {
		card              card
		discipline, flags string
	}{
		{virtio, "tbf rate 20mbit burst 16k limit 30k", "1400"},
		{virtio, "cake bandwidth 20mbit", "1400"},
		{slow, "fq_codel target 1ms interval 10ms", "--buffer-size 4MiB --no-gso 1400"},
		{slow, "fq_codel limit 4", "--buffer-size 4MiB 64"},
	} {
		t.Run(strings.Fields(c.discipline)[0], func(t *testing.T) {
			c.card.plugIn(t)
			c.card.setQueue(t, c.discipline)
			cable := c.card.tap(t)
			line := fmt.Sprintf("--json --strict --host %s --repeat %d %s", farIPv4, packets, c.flags)
			result := testenv.Run(t, testenv.Udpreplay(t, strings.Fields(line)...))
			lost := packets - len(cable.payloads())
			var claimed summary
			result.Summary(&claimed)
			t.Logf("%d lost, %+v", lost, claimed)
			if lost > 0 && result.Status != 3 {
				t.Errorf("the status is %d:\n%s", result.Status, result.Stderr)
			}
			// The run cannot tell its packets from the kernel's own, such as those of neighbour discovery.
			// One of those that the queue drops raises its count, and one that passes lowers it.
			eventually(t, "the drops and the frames on the cable to add up to what was sent", func() bool {
				_, frames := cable.read()
				return claimed.Drops+frames >= packets
			})
			allLost += lost
		})
	}
	if allLost == 0 {
		t.Error("no queue dropped anything, so nothing was tested")
	}
}

func TestAPulledCableFailsTheRun(t *testing.T) {
	for name, mode := range map[string]string{"sockets": "socket", "copy": "xdp", "zero-copy": "xdp"} {
		t.Run(name, func(t *testing.T) {
			virtio.plugIn(t)
			if name == "zero-copy" {
				virtio.attachXDP(t)
			}
			cable := virtio.tap(t)
			replay := testenv.Start(t, testenv.Udpreplay(t, "--mode", mode, "--host", farIPv4, "--pps", "100", "--duration", "1m", "1400"))
			eventually(t, "the first packets", func() bool { return len(cable.payloads()) > 0 })
			defer virtio.setCable(t, true)
			virtio.setCable(t, false)
			if result := replay.Wait(); result.Status == 0 || !strings.Contains(result.Stderr, "down") {
				t.Errorf("exit status %d:\n%s", result.Status, result.Stderr)
			}
		})
	}
}
