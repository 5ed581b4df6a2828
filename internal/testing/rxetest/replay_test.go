package rxetest

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
	"github.com/udpreplay/udpreplay/pcap"
)

// replayTotals is what the summaries of both ends have.
type replayTotals struct {
	Packets, Bytes int
	Seconds        float64
	Backend        string
}

// replayOverRxe starts a receiver, and then a sender of capture.
func replayOverRxe(t *testing.T, capture string, recvFlags, sendFlags []string) (receiver, sender *testenv.Process) {
	receiver = testenv.Start(t, testenv.Udpreplay(t, append([]string{"recv", "--json", "--rdma", rxeAddress(t) + ":0"}, recvFlags...)...))
	address := regexp.MustCompile(`waiting on (\S+)`).FindStringSubmatch(receiver.Await("ready: "))[1]
	return receiver, testenv.Start(t, testenv.Udpreplay(t, append([]string{"--json", "--rdma", address, capture}, sendFlags...)...))
}

func totalsOf(t *testing.T, p *testenv.Process, status int) (totals replayTotals) {
	t.Helper()
	p.Wait().Expect(status).Summary(&totals)
	return totals
}

// replayIntact fails unless every byte arrives, once and in order. It returns the receiver's totals.
func replayIntact(t *testing.T, datagrams []pcap.Datagram, passes int, sendFlags ...string) replayTotals {
	t.Helper()
	capture, repeat := capgen.Write(t, datagrams), fmt.Sprint("--repeat=", passes)
	receiver, sender := replayOverRxe(t, capture, []string{"--expect", capture, repeat}, append(sendFlags, repeat))
	sent, received, bytes := totalsOf(t, sender, 0), totalsOf(t, receiver, 0), 0
	for _, d := range datagrams {
		bytes += passes * len(d.Payload)
	}
	for _, totals := range []replayTotals{sent, received} {
		if totals.Packets != passes*len(datagrams) || totals.Bytes != bytes || totals.Backend != "rdma" {
			t.Errorf("sent %+v, received %+v; want %d packets and %d bytes", sent, received, passes*len(datagrams), bytes)
		}
	}
	return received
}

func TestReplayCarriesEverySize(t *testing.T) {
	var datagrams []pcap.Datagram
	for size := 0; size <= 8972; size++ {
		// All that need padding, those around each multiple of the RDMA MTU, and a spread of others.
		if size < 100 || (size+70)%1024 < 40 || size%97 == 0 || size > 8960 {
			d := capgen.Nth(size, make([]byte, size))
			if size%2 == 1 { // no route leads here
				d.Src, d.Dst = netip.MustParseAddrPort("[2001:db8::1]:5"), netip.MustParseAddrPort("[ff05::1]:7148")
			}
			datagrams = append(datagrams, d)
		}
	}
	replayIntact(t, datagrams, 1)
}

func TestReplayCrossesSlabs(t *testing.T) {
	replayIntact(t, capgen.Numbered(slab.DefaultSize/8972+100, 8972), 1)
}

func TestReplayLoopsFivePackets(t *testing.T) {
	replayIntact(t, capgen.Numbered(5, 200), 400)
}

// A busy guest may be late, but pacing never lets a packet go early.
func TestReplayIsPaced(t *testing.T) {
	if got := replayIntact(t, capgen.Numbered(101, 200), 1, "--pps=50"); got.Seconds < 1 {
		t.Errorf("100 gaps at 50 pps took %v s", got.Seconds)
	}
}

func TestReplayOutlivesAKilledEnd(t *testing.T) {
	t.Parallel()
	const size = 200
	capture := capgen.Write(t, capgen.Numbered(5, size))
	start := func(t *testing.T) (receiver, sender *testenv.Process) {
		receiver, sender = replayOverRxe(t, capture, []string{"--expect", capture, "--repeat=0"},
			[]string{"--repeat=0", "--pps=200", "--duration=1m"})
		flowing := regexp.MustCompile(`"packets":[1-9]`)
		for deadline := time.Now().Add(time.Minute); !flowing.MatchString(receiver.Await(`"interval"`)); time.Sleep(50 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("no packet came:\n%s", sender.Await(""))
			}
		}
		return receiver, sender
	}
	t.Run("receiver", func(t *testing.T) {
		receiver, sender := start(t)
		receiver.Signal(syscall.SIGKILL)
		if sent := totalsOf(t, sender, 1); sent.Packets == 0 || sent.Bytes != size*sent.Packets || sent.Seconds > 50 {
			t.Errorf("%+v", sent)
		}
	})
	t.Run("sender", func(t *testing.T) {
		receiver, sender := start(t)
		sender.Signal(syscall.SIGKILL)
		var got struct{ Packets, Bytes, Missing, Duplicated int }
		receiver.Wait().Expect(1, "gone").Summary(&got)
		if got.Packets == 0 || got.Bytes != size*got.Packets || got.Missing+got.Duplicated != 0 {
			t.Errorf("%+v", got)
		}
	})
}

func TestIbvFallsBackAndMentionsRDMA(t *testing.T) {
	receiver := testenv.Start(t, testenv.Udpreplay(t, "recv", "--json", "--ibv", "--count=5", rxeAddress(t)+":0"))
	port := regexp.MustCompile(`listening on \S+:(\d+)`).FindStringSubmatch(receiver.Await("ready: "))[1]
	sender := testenv.Start(t, testenv.Udpreplay(t, "--json", "--ibv", "--host",
		rxeAddress(t), "--port", port, capgen.Write(t, capgen.Numbered(5, 200))))
	for _, end := range []*testenv.Process{sender, receiver} {
		if got := totalsOf(t, end, 0); got.Packets != 5 || got.Backend != "socket" || !strings.Contains(end.Wait().Stderr, "--rdma") {
			t.Errorf("%+v:\n%s", got, end.Wait().Stderr)
		}
	}
}
