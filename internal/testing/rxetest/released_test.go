package rxetest

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/servetest"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestServeWithReleases(t *testing.T) {
	servetest.RunWithReleases(t, servetest.Transport{Host: rxeAddress(t), Mode: "ibv"})
}

func TestReplayWithReleases(t *testing.T) {
	testenv.WithEachRelease(t, func(t *testing.T, released string) {
		const packets = 500
		capture, current := capgen.Write(t, capgen.Numbered(packets, 8192)), testenv.Binary(t)
		for _, ends := range []struct{ sender, receiver string }{{released, current}, {current, released}} {
			receiver := testenv.Start(t, exec.Command(ends.receiver, "recv", "--json", "--expect", capture, "--rdma", rxeAddress(t)+":0"))
			address := regexp.MustCompile(`waiting on (\S+)`).FindStringSubmatch(receiver.Await("ready: "))[1]
			sender := testenv.Start(t, exec.Command(ends.sender, "--json", "--rdma", address, capture))
			if sent, received := totalsOf(t, sender, 0), totalsOf(t, receiver, 0); sent.Packets != packets || received.Packets != packets {
				t.Errorf("%+v: sent %+v, received %+v", ends, sent, received)
			}
		}
	})
}
