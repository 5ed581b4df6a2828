package main

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// takesOnlyItsSource names the far host as the sender to one group, and another host for a second.
func takesOnlyItsSource(t *testing.T, link *testenv.Link, start func(args ...string) recvRun) {
	for far, groups := range map[string][2]string{
		link.Far.IPv4: {"232.1.0.1:7148", "232.1.0.2:7148"},
		link.Far.IPv6: {"[ff3e::8000:1]:7148", "[ff3e::8000:2]:7148"},
	} {
		other := netip.MustParseAddr(far).Next().String()
		wanted := sentTo(groups[0], capgen.Numbered(20, 100))
		r := start("-i", "near0", "--expect", capgen.Write(t, wanted), "--count", "20",
			other+"@"+groups[0], far+"@"+groups[0], other+"@"+groups[1])
		link.AtFar(func() { r.feed(far, append(sentTo(groups[1], capgen.Numbered(5, 50)), wanted...)) })
		if got := r.end(0, fmt.Sprintf(" %s@%s ", other, groups[1])); got.Packets != 20 || got.Bytes != 2000 {
			t.Errorf("from %s: %+v", far, got)
		}
	}
}

func TestRecvTakesSourceSpecificMulticast(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	takesOnlyItsSource(t, testenv.NewLink(t, 0, 1500), func(args ...string) recvRun { return startRecv(t, recvCmd(t, args...)) })
}

func TestRecvRawQPTakesSourceSpecificMulticast(t *testing.T) {
	onBothPaths(t, func(t *testing.T, link *testenv.Link, _, flag string) {
		takesOnlyItsSource(t, link, func(args ...string) recvRun {
			return recvOn(t, card.New(t, card.Options{}), flag+" --mode=ibv", args...)
		})
	})
}

func TestRecvRefusesSourcesThatCannotSend(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	for operand, advice := range map[string]string{
		"192.0.2.1@7148":           "needs a multicast group",
		"192.0.2.1@127.0.0.1:7148": "needs a multicast group",
		"@232.1.0.1:7148":          "the sender's address before the @",
		"::1@232.1.0.1:7148":       "::1 cannot be a sender to 232.1.0.1:7148",
		"232.1.0.2@232.1.0.1:7148": "cannot be a sender",
	} {
		testenv.Run(t, recvCmd(t, operand)).Expect(2, advice)
	}
}
