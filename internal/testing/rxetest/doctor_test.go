package rxetest

import (
	"os"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/doctor"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestDoctorOnSoftRoCE(t *testing.T) {
	via := rxeInterface(t)
	text := testenv.Run(t, testenv.Udpreplay(t, "doctor", "-i", via)).Expect(0).Stdout
	t.Log("\n" + text)
	if !strings.Contains(text, "this device has none") || !strings.HasSuffix(text, "kernel sockets: no raw-packet QP could be created.\n") {
		t.Error("the report does not say that rxe lacks raw-packet QPs")
	}
	var report doctor.Report
	testenv.Run(t, testenv.Udpreplay(t, "doctor", "-i", via, "--json")).Expect(0).Summary(&report)
	if len(report.Ports) != 1 || !strings.Contains(report.Library, "libibverbs.so.1.") {
		t.Fatalf("%+v", report)
	}
	p := report.Ports[0]
	if p.Device != os.Getenv(deviceVariable) || p.Interface != via || !p.Active || !p.Reliable || p.RawQP || p.Pacing {
		t.Errorf("%+v", p)
	}
	replay := testenv.Udpreplay(t, "--ibv", "-i", via, "--repeat", "1", "100")
	testenv.Run(t, replay).Expect(1, "falling back to kernel sockets", "no packet would leave by "+via)
}
