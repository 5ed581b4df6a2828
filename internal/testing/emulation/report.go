package emulation

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// A Report is what the processes that use a Host have done with its devices, all together.
type Report struct {
	Frames, Bytes int // frames put on the wire, and reliable messages acknowledged
	Lost          int // frames that completed although the port was down

	Signalled, Inline int
	LongestChain      int // the most sends up to a signalled one
	MostInFlight      int // the most slots of a send queue in use at once

	Received int
	Dropped  int // steered frames that found no receive
	NotReady int // reliable messages that had to wait for a receive
	Flows    int // rules created
	Wakeups  int // events taken from completion channels

	Registrations, RegisteredBytes int
	SendDepth, RecvDepth           int // the largest queues that carried a frame

	RateKbps, BurstBytes, TypicalBytes int // the last limit granted
	TrafficClass, PKeyIndex            int // of the last reliable QP that was connected

	// For benchmarks: from a QP's first frame until it was destroyed, the process's
	// CPU time without the card's own, and the wall time.
	OwnNanoseconds, WallNanoseconds int

	Open int // objects not yet destroyed
}

// Report returns the counts so far, also of processes that still run or were killed.
func (h *Host) Report() Report {
	h.t.Helper()
	const nameBytes, recordBytes = 24, 32
	records, err := os.ReadFile(filepath.Join(h.Folder, "report"))
	testenv.Must(h.t, err)
	var report Report
	for record := range slices.Chunk(records, recordBytes) {
		if value := binary.NativeEndian.Uint64(record[nameBytes:]); value != 0 {
			reflect.ValueOf(&report).Elem().FieldByName(unix.ByteSliceToString(record[:nameBytes])).SetInt(int64(value))
		}
	}
	return report
}
