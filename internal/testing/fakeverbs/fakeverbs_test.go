package fakeverbs

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// runClient runs a C program that makes one mistake, since package ibv cannot make them all.
func runClient(t *testing.T, mistake string) (*NIC, testenv.Result) {
	library := Library(t)
	client := testenv.Built(t, "fakeverbs/client", func(path string) *exec.Cmd {
		return exec.Command(testenv.Program(t, "gcc", "gcc"), "-o", path, "testdata/client/client.c", library)
	})
	nic := New(t, Options{Devices: []Device{{Interface: "absent"}}, PortDownAt: 4})
	return nic, testenv.Run(t, nic.Attach(exec.Command(client, mistake)))
}

// expectVerdict checks that the NIC would fail the test, and then lets it pass.
func expectVerdict(t *testing.T, nic *NIC, text string) {
	if err := nic.verdict(); err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("the verdict is %v, want %q", err, text)
	}
	testenv.Must(t, os.Truncate(filepath.Join(nic.folder, "violations"), 0))
	nic.AllowLeaks()
}

func TestCorrectProgramPasses(t *testing.T) {
	nic, result := runClient(t, "none")
	result.Expect(0)
	want := Report{
		Frames: 3, Bytes: 180, Lost: 1, Posts: 4, LongestChain: 1, Signalled: 1, MostInFlight: 4, Wakeups: 1,
		Registrations: 2, RegisteredBytes: 5 * 4096, SendDepth: 4, RecvDepth: 4,
	}
	if got := nic.Report(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	records, err := os.ReadFile(filepath.Join(nic.folder, "report"))
	testenv.Must(t, err)
	for field := range reflect.TypeFor[Report]().Fields() {
		if !strings.Contains(string(records), field.Name+"\x00") {
			t.Errorf("the library does not count %s", field.Name)
		}
	}
}

func TestLeakIsCaught(t *testing.T) {
	nic, result := runClient(t, "leak")
	result.Expect(0)
	expectVerdict(t, nic, "left open: 1")
}

func TestMistakesAreCaught(t *testing.T) {
	for mistake, text := range map[string]string{
		"state order":       "from state 1 to 3",
		"missing mask":      "state 1 takes mask",
		"extra mask":        "state 2 takes mask",
		"early send":        "before RTS",
		"early receive":     "before INIT",
		"remote access":     "opened to peers",
		"lkey":              "unknown lkey",
		"foreign lkey":      "another PD",
		"past the end":      "outside their region",
		"before the start":  "outside their region",
		"read-only":         "read-only region",
		"long frame":        "exceeds the MTU",
		"short frame":       "not padded",
		"checksum offload":  "capability",
		"inline":            "bytes inline",
		"unsignalled":       "send queue of 4 overflowed",
		"unpolled":          "send queue of 4 overflowed",
		"many receives":     "receive queue of 4 overflowed",
		"flush":             "CQ of 3 overflowed",
		"changed":           "changed while in flight",
		"unmapped":          "unmapped while in flight",
		"deregistered":      "deregistered while in flight",
		"end of no poll":    "poll that did not start",
		"CQ event":          "CQ destroyed with an unacknowledged event",
		"device event":      "device closed with an unacknowledged event",
		"CQ first":          "CQ destroyed before",
		"channel first":     "channel destroyed before",
		"PD first":          "PD destroyed before",
		"device first":      "device destroyed before",
		"unmap first":       "unmapped while registered",
		"use after destroy": "QP used after",
	} {
		t.Run(mistake, func(t *testing.T) {
			nic, result := runClient(t, mistake)
			result.Expect(86, "fakeverbs: violation", text)
			expectVerdict(t, nic, text)
		})
	}
}
