package survey

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
	"github.com/udpreplay/udpreplay/pcap"
)

func surveyOf(datagrams []pcap.Datagram) Result {
	var s Survey
	for i := range datagrams {
		s.Add(&datagrams[i])
	}
	return s.Result(0)
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateApprox(1e-9, 0), cmpopts.EquateComparable(frame.Flow{})); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestSteadyStream(t *testing.T) {
	datagrams := capgen.Numbered(990, 125)
	got, steady := surveyOf(datagrams), Rate{PPS: 1000, Mbps: 1}
	traffic := Traffic{Packets: 990, Bytes: 990 * 125, MinSize: 125, MaxSize: 125, Mean: steady, Peak: steady}
	expect(t, "result", got, Result{
		Traffic: traffic, Flows: []Flow{{frame.Flow{Src: datagrams[0].Src, Dst: datagrams[0].Dst}, traffic}},
		Start: capgen.Start, Duration: 989 * time.Millisecond, LongestGap: time.Millisecond, PeakWindow: 10 * time.Millisecond,
		Timeline: slices.Repeat([]Rate{steady}, 50), Step: 20 * time.Millisecond,
		MTU: 153, SocketMemory: slab.Footprint(990, 990*125, 0), VerbsMemory: got.VerbsMemory,
	})
	if got.VerbsMemory <= slab.Footprint(990, 990*(125+42), 0) {
		t.Errorf("%d bytes do not hold the frames and their requests", got.VerbsMemory)
	}
}

func TestBurstOfASecondFlow(t *testing.T) {
	datagrams := capgen.Numbered(1000, 125)
	burst := datagrams[510]
	burst.Dst, burst.Payload = netip.MustParseAddrPort("[::1]:9"), make([]byte, 2500)
	got := surveyOf(slices.Insert(datagrams, 510, slices.Repeat([]pcap.Datagram{burst}, 100)...))
	expect(t, "MTU", got.MTU, 2548)
	expect(t, "sizes", []int{got.MinSize, got.MaxSize}, []int{125, 2500})
	expect(t, "peaks", []Rate{got.Peak, got.Flows[0].Peak}, []Rate{{11000, 201}, {10000, 200}})
	expect(t, "sum of means", got.Flows[0].Mean.Mbps+got.Flows[1].Mean.Mbps, got.Mean.Mbps)
	expect(t, "timeline", got.Timeline[24:27], []Rate{{1000, 1}, {6000, 101}, {1000, 1}})
}

func TestFilesOutOfOrderMakeNoPeak(t *testing.T) {
	datagrams := capgen.Numbered(1000, 125)
	got := surveyOf(slices.Concat(datagrams[600:], datagrams[:600]))
	want := surveyOf(datagrams)
	want.Backward = 1
	expect(t, "result", got, want)
}

func TestOddTimes(t *testing.T) {
	expect(t, "nothing", surveyOf(nil), Result{})
	datagrams := capgen.Numbered(4, 10)
	datagrams[0].Time, datagrams[2].Time = time.Time{}, datagrams[1].Time
	got := surveyOf(datagrams[:3])
	if got.Untimed != 1 || got.Duration != 0 || got.Peak != (Rate{}) || got.Timeline != nil {
		t.Errorf("with equal and missing times: %+v", got)
	}
	datagrams[2].Time, datagrams[3].Time = time.Unix(0, 0), time.Unix(1<<33-1, 0)
	got = surveyOf(datagrams)
	if got.Duration != (1<<33-1)*time.Second || got.LongestGap != got.Duration || len(got.Timeline) > MaxSteps ||
		got.Timeline[len(got.Timeline)-1].PPS <= 0 {
		t.Errorf("with wild times: %+v", got)
	}
}

func TestFlowsAreBounded(t *testing.T) {
	datagrams := capgen.Numbered(MaxFlows+5, 1)
	for i := range datagrams {
		datagrams[i].Src = netip.AddrPortFrom(datagrams[i].Src.Addr(), uint16(i))
	}
	got := surveyOf(append(datagrams, datagrams[7]))
	expect(t, "counts", []uint64{uint64(len(got.Flows)), got.Others.Packets, got.Flows[0].Packets}, []uint64{MaxFlows, 5, 2})
}
