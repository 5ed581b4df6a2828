package card

import (
	"os/exec"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/internal/testing/emulation"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// client builds a C program, since package ibv cannot do all that must be tried.
func client(t *testing.T, name string) string {
	Library(t)
	return testenv.Built(t, "card/"+name, func(path string) *exec.Cmd {
		return exec.Command(testenv.Program(t, "gcc", "gcc"), "-o", path, "testdata/client/"+name+".c", "-libverbs", "-lmlx5")
	})
}

func TestErrorsAndOffloadsAreThoseOfACard(t *testing.T) {
	probe := client(t, "probe")
	if !testenv.Isolate(t) {
		return
	}
	NewLink(t, 0, 1500) // only to learn whether flow rules can work here
	testenv.Must(t, netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "port", TxQLen: -1}, PeerName: "peer"}))
	address, err := netlink.ParseAddr("198.51.100.2/24")
	testenv.Must(t, err)
	for _, name := range []string{"port", "peer"} {
		link, err := netlink.LinkByName(name)
		testenv.Must(t, err)
		testenv.Must(t, netlink.LinkSetUp(link))
		if name == "peer" {
			testenv.Must(t, netlink.AddrAdd(link, address))
		}
	}
	testenv.AwaitCarrier(t, "port")
	testenv.AwaitCarrier(t, "peer")
	for _, inline := range []bool{false, true} {
		host := New(t, Options{Devices: []Device{{Interface: "port"}}, InlineHeaders: inline, Lenient: true})
		testenv.Run(t, host.Attach(exec.Command(probe, "peer"))).Expect(0)
	}
}

func TestMistakesAreCaught(t *testing.T) {
	program := client(t, "mistakes")
	if !testenv.Isolate(t) {
		return
	}
	testenv.NewLink(t, 0, 1500)
	run := func(t *testing.T, mistake string) (*emulation.Host, testenv.Result) {
		host := New(t, Options{StallAt: map[string]int{"deregistered": 1}[mistake]})
		cmd := host.Attach(exec.Command(program, mistake))
		input, err := cmd.StdinPipe()
		testenv.Must(t, err)
		process := testenv.Start(t, cmd)
		// These wait for the card to have sent that many.
		sent := map[string]int{"changed": 3, "unpolled": 4}[mistake]
		for deadline := time.Now().Add(time.Minute); host.Report().Frames < sent && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
		_ = input.Close()
		return host, process.Wait()
	}
	host, result := run(t, "none")
	result.Expect(0)
	got := host.Report()
	got.MostInFlight = 0 // it depends on when the card looks
	want := emulation.Report{
		Frames: 4, Bytes: 240, Signalled: 1, LongestChain: 4, Registrations: 1, RegisteredBytes: 4 * 4096, SendDepth: 4,
	}
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	host, result = run(t, "leak")
	result.Expect(0)
	host.ExpectViolation("left open: 1")

	for mistake, text := range map[string]string{
		"state order":      "from state 1 to 3",
		"missing mask":     "from state 0 to 1",
		"early send":       "before RTS",
		"remote access":    "opened to peers",
		"lkey":             "unknown lkey",
		"foreign lkey":     "another PD",
		"past the end":     "outside their region",
		"before the start": "outside their region",
		"long frame":       "exceeds the MTU",
		"short frame":      "not padded",
		"unwritten":        "malformed control segment",
		"overflow":         "send queue of 4 overflowed",
		"unpolled":         "send queue of 4 overflowed",
		"flush":            "CQ of 2 overflowed",
		"changed":          "changed while in flight",
		"unmapped":         "unmapped while in flight",
		"deregistered":     "deregistered while in flight",
		"CQ first":         "CQ destroyed before",
		"PD first":         "PD destroyed before",
		"device first":     "device closed before its PD",
		"unmap first":      "unmapped while registered",
	} {
		t.Run(mistake, func(t *testing.T) {
			host, result := run(t, mistake)
			result.Expect(86, "verbs violation", text)
			host.ExpectViolation(text)
		})
	}
}
