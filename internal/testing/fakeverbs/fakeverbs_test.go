package fakeverbs

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/emulation"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// runClient runs a C program that makes one mistake, since package ibv cannot make them all.
func runClient(t *testing.T, mistake string) (*emulation.Host, testenv.Result) {
	library := Library(t)
	client := testenv.Built(t, "fakeverbs/client", func(path string) *exec.Cmd {
		return exec.Command(testenv.Program(t, "gcc", "gcc"), "-o", path, "testdata/client/client.c", library)
	})
	nic := New(t, Options{Devices: []Device{{Interface: "absent", RawQPs: true}}, PortDownAt: 4})
	return nic, testenv.Run(t, nic.Attach(exec.Command(client, mistake)))
}

func TestCorrectProgramPasses(t *testing.T) {
	nic, result := runClient(t, "none")
	result.Expect(0)
	want := emulation.Report{
		Frames: 4, Bytes: 240, LongestChain: 1, Signalled: 1, MostInFlight: 4, Wakeups: 1,
		Registrations: 2, RegisteredBytes: 5 * 4096, SendDepth: 4, RecvDepth: 4,
	}
	if got := nic.Report(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	records, err := os.ReadFile(filepath.Join(nic.Folder, "report"))
	testenv.Must(t, err)
	for field := range reflect.TypeFor[emulation.Report]().Fields() {
		if !strings.Contains(string(records), field.Name+"\x00") {
			t.Errorf("the library does not count %s", field.Name)
		}
	}
}

func TestLeakIsCaught(t *testing.T) {
	nic, result := runClient(t, "leak")
	result.Expect(0)
	nic.ExpectViolation("left open: 1")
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
			result.Expect(86, "verbs violation", text)
			nic.ExpectViolation(text)
		})
	}
}
