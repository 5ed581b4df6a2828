package pcap_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

func fifo(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "fifo")
	testenv.Must(t, unix.Mkfifo(path, 0o600))
	return path
}

// pipeOf returns a FIFO that gives its first reader the content.
func pipeOf(t *testing.T, content []byte) string {
	path := fifo(t)
	go func() { _ = os.WriteFile(path, content, 0) }() // the reader notices a failure
	return path
}

func TestOpenRefuses(t *testing.T) {
	pipe := fifo(t)
	for text, paths := range map[string][]string{
		"no capture": nil, "absent: no such file": {pipe, pipe + "absent"}, "is a directory": {t.TempDir()}, "named twice": {pipe, pipe},
	} {
		_, err := pcap.Open(pcap.Options{}, paths...)
		result{err: err}.expectError(t, text)
	}
}

func TestFilesReadAgainAndPipesOnce(t *testing.T) {
	want := capgen.Numbered(1500, 8191) // over several windows
	file, pipe := open(t, pcap.Options{}, capgen.Write(t, want)), open(t, pcap.Options{}, pipeOf(t, plain(want)))
	if file.ReadsOnce() || !pipe.ReadsOnce() {
		t.Error("ReadsOnce is wrong")
	}
	for _, capture := range []*pcap.Capture{file, file, pipe} {
		collect(t.Context(), capture).expect(t, want, nil)
	}
	collect(t.Context(), pipe).expectError(t, "only once")
}

func TestContextEndsTheWaitForAPipe(t *testing.T) {
	file := plain(capgen.Numbered(2, 100))
	for _, sofar := range [][]byte{nil, file[:3], file[:len(file)-1], capgen.Compressions[0].Bytes(t, file)[:30]} {
		path := fifo(t)
		if sofar != nil {
			writer, err := os.OpenFile(path, os.O_RDWR, 0)
			testenv.Must(t, err)
			defer writer.Close()
			_, err = writer.Write(sofar)
			testenv.Must(t, err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		if got := collect(ctx, open(t, pcap.Options{}, path)); !errors.Is(got.err, context.DeadlineExceeded) {
			t.Errorf("after %d bytes: %v, %+v", len(sofar), got.err, got.Report)
		}
	}
}

func TestYieldAndContextStopTheRead(t *testing.T) {
	capture := open(t, pcap.Options{Skip: 1}, capgen.Write(t, capgen.Numbered(1000, 8)))
	report, err := capture.Read(t.Context(), func(*pcap.Datagram) error { return os.ErrClosed })
	if !errors.Is(err, os.ErrClosed) || report.Files[0].Records != 2 || len(report.Skipped) != 1 {
		t.Errorf("got %+v, %v", report, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	report, err = capture.Read(ctx, func(*pcap.Datagram) error { cancel(); return nil })
	if !errors.Is(err, context.Canceled) || report.Files[0].Records > 100 {
		t.Errorf("got %+v, %v", report, err)
	}
}

func TestShrinkingFileIsAnError(t *testing.T) {
	file := plain(capgen.Numbered(1000, 8000))
	// Under the payload that is lent, further on, in the next window, and in the last page.
	for _, size := range []int{0, 100_000, 6 << 20, len(file) - 1} {
		path := capgen.File(t, file)
		var kept []byte
		_, err := open(t, pcap.Options{Salvage: true}, path).Read(t.Context(), func(d *pcap.Datagram) error {
			err := os.Truncate(path, int64(size))
			kept = append(kept[:0], d.Payload...)
			return err
		})
		result{err: err}.expectError(t, path, "shrank")
	}
}

func TestOtherPanicsPass(t *testing.T) {
	forbidden, err := unix.Mmap(-1, 0, 4096, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	testenv.Must(t, err)
	defer func() { _ = unix.Munmap(forbidden) }()
	capture := open(t, pcap.Options{}, capgen.Write(t, capgen.Numbered(1, 8)))
	for _, bug := range []func(){func() { panic("bug") }, func() { forbidden[0] = 1 }} {
		func() {
			defer func() {
				if recover() == nil {
					t.Error("the panic was swallowed")
				}
			}()
			_, _ = capture.Read(t.Context(), func(*pcap.Datagram) error { bug(); return nil })
		}()
	}
}

func TestNoAllocationForAPacket(t *testing.T) {
	const count = 2000
	datagrams := capgen.Numbered(count, 121)
	var fragments [][]byte
	for id, d := range datagrams {
		f := fragment(d, uint32(id))
		fragments = append(fragments, f.c, f.a, f.b)
	}
	files := [][]byte{pcapng(datagrams), packets(fragments...)}
	for _, link := range capgen.Links {
		files = append(files, onLink(link, slices.Repeat(bothFamilies(), count/4), 0))
	}
	for i, file := range files {
		capture := open(t, matches(t, "src=:40000"), capgen.File(t, file))
		allocations := testing.AllocsPerRun(2, func() {
			_, err := capture.Read(t.Context(), func(*pcap.Datagram) error { return nil })
			testenv.Must(t, err)
		})
		if allocations > 60 {
			t.Errorf("file %d: %v allocations for %d datagrams", i, allocations, count)
		}
	}
}
