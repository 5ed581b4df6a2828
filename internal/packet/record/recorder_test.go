package record

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

var anyEnd = netip.MustParseAddrPort("127.0.0.1:7148")

func recordNumbers(t *testing.T, r *Recorder, from, to int) {
	payload := make([]byte, 942) // a record of 1,000 bytes
	for n := from; n < to; n++ {
		binary.BigEndian.PutUint64(payload, uint64(n))
		testenv.Must(t, r.Write(time.Unix(1e9, int64(n)), anyEnd, anyEnd, payload))
	}
}

func expectNumbers(t *testing.T, names []string, from, to int) {
	t.Helper()
	capture, err := pcap.Open(pcap.Options{}, names...)
	testenv.Must(t, err)
	_, err = capture.Read(t.Context(), func(d *pcap.Datagram) error {
		if got := binary.BigEndian.Uint64(d.Payload); got != uint64(from) {
			t.Fatalf("packet %d comes in place of %d", got, from)
		}
		from++
		return nil
	})
	if err != nil || from != to {
		t.Fatalf("it ends at %d, want %d: %v", from, to, err)
	}
}

func unpinned() error { return nil }

func TestARingKeepsItsLatestFilesAndDeletesNoOthers(t *testing.T) {
	for _, extension := range []string{".pcap", ".pcap.lz4", ""} {
		folder := t.TempDir()
		name, others := filepath.Join(folder, "got"+extension), []string{"got" + extension,
			"got.notes" + extension, "got.00000002" + extension}
		for _, other := range others {
			testenv.Must(t, os.WriteFile(filepath.Join(folder, other), []byte("mine"), 0o644))
		}
		rotation := Rotation{Size: 100_024, Keep: 3}
		if _, err := Rotate(name, false, rotation); !errors.Is(err, fs.ErrExist) {
			t.Fatalf("an earlier rotation gives %v", err)
		}
		files, err := Rotate(name, true, rotation)
		testenv.Must(t, err)
		// Someone takes the first file away, and puts one of their own in its place.
		first := filepath.Join(folder, "got.00000003"+extension)
		testenv.Must(t, os.Rename(first, filepath.Join(folder, "moved")))
		testenv.Must(t, os.WriteFile(first, []byte("mine"), 0o644))
		r, err := NewRecorder(files, 0, unpinned)
		testenv.Must(t, err)
		recordNumbers(t, r, 0, 1250)
		testenv.Must(t, r.Close())

		kept, _ := filepath.Glob(filepath.Join(folder, "got.0000001*"))
		if all, _ := os.ReadDir(folder); len(kept) != 3 || len(all) != 3+len(others)+2 || r.Count() != 1250 {
			t.Fatalf("%d records, in %v", r.Count(), all)
		}
		expectNumbers(t, kept, 1000, 1250)
	}
}

func TestAStalledFileHoldsNothingUpWhileThereIsMemory(t *testing.T) {
	reader, pipe, err := os.Pipe()
	testenv.Must(t, err)
	writer, err := Into(pipe)
	testenv.Must(t, err)
	testenv.Must(t, pipe.Close())
	r, err := NewRecorder(OneFile(writer), 32<<20, unpinned)
	testenv.Must(t, err)
	recordNumbers(t, r, 0, 20_000) // nothing reads yet
	if n := testing.AllocsPerRun(5, func() { recordNumbers(t, r, 0, 1000) }); n > 10 {
		t.Errorf("%v allocations for 1,000 packets", n)
	}
	size := make(chan int64)
	go func() {
		n, _ := io.Copy(io.Discard, reader)
		size <- n
	}()
	if err := r.Close(); err != nil || <-size != fileHeader+26_000*1000 || r.Count() != 26_000 {
		t.Errorf("%d records: %v", r.Count(), err)
	}
}

func TestARingLeavesAnotherFileThatHasTheInodeOfItsOwn(t *testing.T) {
	folder := t.TempDir()
	files, err := Rotate(filepath.Join(folder, "got"), false, Rotation{Size: 1, Keep: 2})
	testenv.Must(t, err)
	defer files.close()
	encoder, first := newEncoder(), filepath.Join(folder, "got.00000001")
	record, err := encoder.append(make([]byte, 0, bufferSize), time.Unix(1e9, 0), anyEnd, anyEnd, nil)
	testenv.Must(t, err)
	for n := range 5 {
		testenv.Must(t, files.store(record))
		if n == 1 {
			testenv.Must(t, os.WriteFile(first, []byte("mine"), 0o644))
		}
	}
	if all, _ := os.ReadDir(folder); len(all) != 3 || all[0].Name() != filepath.Base(first) {
		t.Errorf("the folder has %v", all)
	}
}
