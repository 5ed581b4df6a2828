package rxetest

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/doctor"
	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// This test runs in the guest because on Debian 12 that kernel is too old for splicing.
func TestLargePayloadsArriveOnAnOlderKernel(t *testing.T) {
	release, err := os.ReadFile("/proc/sys/kernel/osrelease")
	testenv.Must(t, err)
	var host doctor.Report
	testenv.Run(t, testenv.Udpreplay(t, "doctor", "--json")).Expect(0).Summary(&host)
	if strings.HasPrefix(string(release), "6.1.") && host.Splice {
		t.Errorf("Linux %s splices", release)
	}
	sink, datagrams := testenv.Listen(t, "127.0.0.1:0"), capgen.Numbered(100, 8264)
	testenv.Run(t, testenv.Udpreplay(t, "--port", sink.Port(), capgen.Write(t, datagrams))).Expect(0)
	for i, got := range sink.Take(len(datagrams)) {
		if !bytes.Equal(got.Payload, datagrams[i].Payload) {
			t.Fatalf("datagram %d is wrong", i)
		}
	}
}
