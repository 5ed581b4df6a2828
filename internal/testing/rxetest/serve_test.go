package rxetest

import (
	"os"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/servetest"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestServeSuite(t *testing.T) {
	servetest.Run(t, servetest.Transport{Host: rxeAddress(t), Mode: "ibv"})
}

// No RDMA port has a loopback address, so the two ends must agree on one.
func TestServeOnLoopbackUsesRDMA(t *testing.T) {
	if devices, _ := os.ReadDir("/sys/class/infiniband"); len(devices) != 1 {
		testenv.Missing(t, "a host whose only RDMA device is the rxe one")
	}
	site := servetest.NewSite(t, servetest.Transport{Host: "127.0.0.1", Mode: "ibv"})
	site.Serve()
	if _, summary := site.ExpectAllAnswered(10); summary.Clock != "monotonic" {
		t.Errorf("rxe has no timestamps, but the clock is %s", summary.Clock)
	}
}
