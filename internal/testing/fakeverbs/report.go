package fakeverbs

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// A Report is what the processes that use a NIC have done with it, all together.
type Report struct {
	Frames, Bytes int // frames put on the wire, and reliable messages acknowledged
	Lost          int // frames that completed although the port was down

	Posts, LongestChain int // calls that post sends
	Signalled, Inline   int
	MostInFlight        int // the most slots of a send queue in use at once

	Received int
	Dropped  int // steered frames that found no receive
	NotReady int // reliable messages that had to wait for a receive
	Flows    int // rules created
	Wakeups  int // events taken from completion channels

	Registrations, RegisteredBytes int
	SendDepth, RecvDepth           int // the largest asked for

	RateKbps, BurstBytes, TypicalBytes int // the last limit granted

	Open int // objects not yet destroyed
}

// Report returns the counts so far, also of processes that still run or were killed.
func (n *NIC) Report() Report {
	n.t.Helper()
	const nameBytes, recordBytes = 24, 32
	records, err := os.ReadFile(filepath.Join(n.folder, "report"))
	testenv.Must(n.t, err)
	var report Report
	for record := range slices.Chunk(records, recordBytes) {
		if value := binary.NativeEndian.Uint64(record[nameBytes:]); value != 0 {
			reflect.ValueOf(&report).Elem().FieldByName(unix.ByteSliceToString(record[:nameBytes])).SetInt(int64(value))
		}
	}
	return report
}
