package main

import (
	"slices"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestReplayThroughANarrowQueueLosesNothing(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	link := testenv.NewLink(t, 0, 1500)
	testenv.Shape(t, link.Near.Name, "rate 50mbit burst 4k limit 8k")
	datagrams, sink := capgen.Numbered(1000, 1000), link.Listen(7148)
	replayJSON(t, testenv.Udpreplay(t, "--host", link.Far.IPv4, "--port", "7148", capgen.Write(t, datagrams)), 0, "GSO is off", "tbf")
	got := sink.Take(len(datagrams))
	slices.SortFunc(got, func(a, b testenv.Arrival) int { return a.Number() - b.Number() }) // the queue may change cores
	expectPayloads(t, got, datagrams)

	member, farMember := testenv.Listen(t, ":7149"), link.Listen(7149, "239.1.0.1")
	member.Join(link.Near.Name, "239.1.0.1")
	replayJSON(t, testenv.Udpreplay(t, "--host", "239.1.0.1", "--port", "7149", "-i", link.Near.Name, capgen.Write(t, datagrams)), 0)
	member.Take(len(datagrams)) // a retry gives this host no second copy
	farMember.Take(len(datagrams))
}

func TestFragmentsWaitForRoomInANarrowQueue(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	link := testenv.NewLink(t, 0, 1500)
	testenv.Shape(t, link.Near.Name, "rate 100mbit burst 16k limit 100k")
	sink := link.Listen(7148)
	sink.NeedRoom(4 << 20)
	replayJSON(t, testenv.Udpreplay(t, "--host", link.Far.IPv4, "--port", "7148", "--repeat", "300", "8192"), 0)
	sink.Take(300)
	near, err := netlink.LinkByName(link.Near.Name)
	testenv.Must(t, err)
	if frames := near.Attrs().Statistics.TxPackets; frames > 300*6+50 {
		t.Errorf("300 datagrams of 6 fragments took %d frames", frames)
	}
}

func TestDropsBelowAStackedDeviceAreCounted(t *testing.T) {
	for _, kind := range []string{"bridge", "macvlan"} {
		t.Run(kind, func(t *testing.T) {
			if testenv.Isolate(t) {
				testenv.CheckDropsBelow(t, kind)
			}
		})
	}
}
