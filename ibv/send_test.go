//go:build !noverbs

package ibv_test

import (
	"bytes"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/emulation"
	"github.com/udpreplay/udpreplay/internal/testing/fakeverbs"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// udpFrame builds a frame from one end of a link to the other, tagged unless vlan is 0.
func udpFrame(t *testing.T, from, to testenv.End, vlan, port uint16, payload []byte) []byte {
	eth := &layers.Ethernet{SrcMAC: from.MAC, DstMAC: to.MAC, EthernetType: layers.EthernetTypeIPv4}
	ip := &layers.IPv4{Version: 4, TTL: 1, Protocol: layers.IPProtocolUDP, SrcIP: net.ParseIP(from.IPv4), DstIP: net.ParseIP(to.IPv4)}
	udp := &layers.UDP{SrcPort: 1, DstPort: layers.UDPPort(port)}
	testenv.Must(t, udp.SetNetworkLayerForChecksum(ip))
	stack := []gopacket.SerializableLayer{eth}
	if vlan != 0 {
		stack = append(stack, &layers.Dot1Q{VLANIdentifier: vlan, Type: eth.EthernetType})
		eth.EthernetType = layers.EthernetTypeDot1Q
	}
	frame := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	testenv.Must(t, gopacket.SerializeLayers(frame, options, append(stack, ip, udp, gopacket.Payload(payload))...))
	return frame.Bytes()
}

func farSocket(t *testing.T, link *testenv.Link) (socket *net.UDPConn) {
	var err error
	link.AtFar(func() { socket, err = net.ListenUDP("udp", &net.UDPAddr{Port: 7148}) })
	testenv.Must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	testenv.Must(t, socket.SetDeadline(time.Now().Add(patience)))
	return socket
}

func endpoint(addr string, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(addr), port)
}

func TestFramesReachASocketWithNoPoll(t *testing.T) {
	nic, link := onCard(t, card.Options{})
	if nic == nil {
		return
	}
	socket := farSocket(t, link)
	r := newRig(t, "mlx5_0", false)
	var payloads, frames [][]byte
	for i, size := range []int{0, 1, 1472, 8972} {
		payloads = append(payloads, bytes.Repeat([]byte{byte(i)}, size))
		frames = append(frames, udpFrame(t, link.Near, link.Far, 0, 7148, payloads[i]))
	}
	r.send(r.rawQP(), frames...)
	got := make([]byte, 9000)
	for _, want := range payloads {
		n, err := socket.Read(got)
		testenv.Must(t, err)
		expect(t, "payload", string(got[:n]), string(want))
	}
	last := r.await(1)[0]
	if last.ID != 3 || last.Err() != nil || last.Received() {
		t.Errorf("completion %+v", last)
	}
	report := nic.Report()
	expect(t, "report", report, emulation.Report{
		Frames: 4, Bytes: 60 + 60 + 1514 + 9014, LongestChain: 4, Signalled: 1, MostInFlight: 4,
		// Inline room doubles the queue.
		Registrations: 1, RegisteredBytes: len(r.memory), SendDepth: 2 * slots, Wakeups: report.Wakeups, Open: 6,
	})
}

func TestRefusedPostSaysHowManyWereTaken(t *testing.T) {
	nic := load(t, fakeverbs.Options{RefuseAt: 6})
	r := newRig(t, "fake0", false)
	qp := r.rawQP()
	taken, err := qp.PostSend(r.chain(blankFrames(16, 60)...))
	expect(t, "taken", taken, 5)
	expectError(t, err, unix.EINVAL, "post a send")
	taken, err = qp.PostSend(&r.sends[taken])
	testenv.Must(t, err)
	expect(t, "taken at the retry", taken, 11)
	r.await(1)
	expect(t, "frames", nic.Report().Frames, 16)
}

func TestPostCountsRequestsThatLieAnywhere(t *testing.T) {
	load(t, fakeverbs.Options{})
	r := newRig(t, "fake0", false)
	first := r.chain(blankFrames(16, 60)...)
	r.sends[2].SetNext(&r.sends[9])
	r.sends[10].SetNext(&r.sends[15])
	taken, err := r.rawQP().PostSend(first)
	testenv.Must(t, err)
	expect(t, "taken", taken, 6)
	r.await(1)
}

func TestFailedSendFlushesTheRest(t *testing.T) {
	for name, timestamps := range map[string]bool{"plain": false, "extended": true} {
		t.Run(name, func(t *testing.T) {
			nic, _ := onCard(t, card.Options{FailAt: 3})
			if nic == nil {
				return
			}
			r := newRig(t, "mlx5_0", timestamps)
			r.send(r.rawQP(), blankFrames(16, 60)...)
			for i, c := range r.await(14) {
				expect(t, "ID", c.ID, uint64(i+2))
				expect(t, "flushed", c.Status == ibv.StatusFlushed, i > 0)
				expectError(t, c.Err(), c.Status, "failed completion")
			}
			expect(t, "frames", nic.Report().Frames, 2)
		})
	}
}

func TestPortDown(t *testing.T) {
	nic, _ := onCard(t, card.Options{PortDownAt: 4})
	if nic == nil {
		return
	}
	r := newRig(t, "mlx5_0", false)
	if event, ok, err := r.device.NextEvent(); ok || err != nil {
		t.Fatal(event, err)
	}
	r.send(r.rawQP(), blankFrames(10, 60)...)
	r.await(1)
	event, ok, err := r.device.NextEvent()
	if !ok || err != nil || event.Fatal() || event.String() != "port 1 went down" {
		t.Errorf("event %v, %v, %v", event, ok, err)
	}
	port, err := r.device.Port(1)
	testenv.Must(t, err)
	expect(t, "state", port.State.String(), "down")
	expect(t, "sent and lost", [2]int{nic.Report().Frames, nic.Report().Lost}, [2]int{3, 7})
}

func TestStalledQPTimesOutAndCanBeAborted(t *testing.T) {
	nic, _ := onCard(t, card.Options{StallAt: 1})
	if nic == nil {
		return
	}
	r := newRig(t, "mlx5_0", false)
	qp := r.rawQP()
	r.send(qp, blankFrames(2, 60)...)
	start := time.Now()
	if completions, err := r.cq.Wait(20 * time.Millisecond); len(completions) > 0 || err != nil || time.Since(start) < 20*time.Millisecond {
		t.Fatal(completions, err, time.Since(start))
	}
	testenv.Must(t, qp.Abort())
	expect(t, "status", r.await(2)[0].Status, ibv.StatusFlushed)
}

func TestRateLimitHoldsFramesBack(t *testing.T) {
	nic, _ := onCard(t, card.Options{})
	if nic == nil {
		return
	}
	r := newRig(t, "mlx5_0", false)
	qp := r.rawQP()
	testenv.Must(t, qp.SetRateLimit(ibv.RateLimit{Kbps: 8000, BurstBytes: 3000, TypicalBytes: 1000}))
	start := time.Now()
	r.send(qp, blankFrames(51, 1000)...)
	r.await(1)
	if took := time.Since(start); took < 50*time.Millisecond {
		t.Errorf("51 frames at 1 ms each took %v", took)
	}
	report := nic.Report()
	expect(t, "limit", [3]int{report.RateKbps, report.BurstBytes, report.TypicalBytes}, [3]int{8000, 3000, 1000})
}

func TestRefusedRateLimits(t *testing.T) {
	nic, _ := onCard(t, card.Options{NoBurst: true, RateTableFull: true, MaxRateKbps: 100})
	if nic == nil {
		return
	}
	qp := newRig(t, "mlx5_0", false).rawQP()
	expectError(t, qp.SetRateLimit(ibv.RateLimit{Kbps: 101}), unix.EINVAL)
	expectError(t, qp.SetRateLimit(ibv.RateLimit{Kbps: 100, TypicalBytes: 60}), unix.EINVAL)
	expectError(t, qp.SetRateLimit(ibv.RateLimit{Kbps: 100}), unix.ENOSPC, "table of rates")
	testenv.Must(t, qp.SetRateLimit(ibv.RateLimit{}))
}

func TestHotPathAllocatesNothing(t *testing.T) {
	nic, _ := onCard(t, card.Options{Latency: 200 * time.Microsecond})
	if nic == nil {
		return
	}
	for _, timestamps := range []bool{false, true} {
		r := newRig(t, "mlx5_0", timestamps)
		qp, first := r.rawQP(), r.chain(blankFrames(16, 60)...)
		allocations := testing.AllocsPerRun(50, func() {
			_, _ = qp.PostSend(first)
			if completions, _ := r.cq.Wait(patience); len(completions) != 1 {
				t.Fatal("no completion")
			}
			_, _, _ = r.device.NextEvent()
			_, _ = r.device.Ticks()
		})
		if !testenv.VerbsAllocate() {
			expect(t, "allocations", allocations, 0)
		}
	}
}
