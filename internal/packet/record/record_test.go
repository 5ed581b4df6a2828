package record

import (
	"errors"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket/pcapgo"
	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

var (
	src, dst = netip.MustParseAddrPort("192.0.2.1:5"), netip.MustParseAddrPort("239.1.0.1:7148")
	at       = time.Unix(1_700_000_000, 123456789)
)

func create(t *testing.T, folder string) (*Writer, string) {
	name := filepath.Join(folder, "out.pcap")
	w, err := Create(t.Context(), name, false)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = w.Close() })
	return w, name
}

func TestTsharkReadsTheRecords(t *testing.T) {
	tshark := testenv.Program(t, "tshark", "tshark")
	w, name := create(t, t.TempDir())
	testenv.Must(t, w.Write(at, src, dst, nil))
	testenv.Must(t, w.Write(at, src, dst, make([]byte, 65507)))
	testenv.Must(t, w.Write(at, netip.MustParseAddrPort("[fe80::1%lo]:6"), netip.MustParseAddrPort("[::1]:7148"), []byte("odd")))
	if w.Write(at, src, dst, make([]byte, 65508)) == nil {
		t.Error("took a payload that IPv4 cannot carry")
	}
	testenv.Must(t, w.Close())
	got := testenv.Run(t, exec.Command(tshark, "-r", name, "-o", "udp.check_checksum:TRUE", "-Tfields", "-Eseparator=,",
		"-eframe.time_epoch", "-eip.dst", "-eipv6.src", "-eudp.length", "-eudp.checksum.status")).Expect(0).Stdout
	want := "1700000000.123456789,239.1.0.1,,8,1\n1700000000.123456789,239.1.0.1,,65515,1\n1700000000.123456789,,fe80::1,11,1\n"
	if got != want || w.Count() != 3 {
		t.Errorf("%d records:\n%swant:\n%s", w.Count(), got, want)
	}
}

func TestOnlyForceReplacesAFile(t *testing.T) {
	name := filepath.Join(t.TempDir(), "precious")
	testenv.Must(t, os.WriteFile(name, make([]byte, 100), 0o600))
	for _, c := range []struct {
		force bool
		err   error
		size  int
	}{{false, fs.ErrExist, 100}, {true, nil, fileHeader}} {
		w, err := Create(t.Context(), name, c.force)
		if err == nil {
			err = w.Close()
		}
		if content, _ := os.ReadFile(name); !errors.Is(err, c.err) || len(content) != c.size {
			t.Errorf("force %v: %v, and %d bytes", c.force, err, len(content))
		}
	}
}

func TestFullDiskLeavesWholeRecords(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	folder := t.TempDir()
	testenv.Must(t, unix.Mount("tmpfs", folder, "tmpfs", 0, "size=768k"))
	t.Cleanup(func() { _ = unix.Unmount(folder, unix.MNT_DETACH) })
	w, name := create(t, folder)
	for range 2000 {
		_ = w.Write(at, src, dst, make([]byte, 1000)) // Close repeats the error
	}
	if err := w.Close(); !errors.Is(err, unix.ENOSPC) {
		t.Fatal(err)
	}
	file, err := os.Open(name)
	testenv.Must(t, err)
	defer file.Close()
	reader, err := pcapgo.NewReader(file)
	testenv.Must(t, err)
	var count uint64
	for _, _, err = reader.ReadPacketData(); err == nil; _, _, err = reader.ReadPacketData() {
		count++
	}
	if want := uint64(768<<10-fileHeader) / 1058; !errors.Is(err, io.EOF) || count != want || w.Count() != want {
		t.Errorf("read %d records, then %v; Count is %d; want %d", count, err, w.Count(), want)
	}

	_ = os.WriteFile(filepath.Join(folder, "filler"), make([]byte, 8192), 0o600) // as far as it fits
	second := filepath.Join(folder, "second.pcap")
	_, err = Create(t.Context(), second, false)
	if _, statErr := os.Stat(second); !errors.Is(err, unix.ENOSPC) || statErr == nil {
		t.Errorf("with no room for a header: %v, and the file gives %v", err, statErr)
	}
}

func TestWriteAllocatesNothing(t *testing.T) {
	w, err := Create(t.Context(), os.DevNull, false)
	testenv.Must(t, err)
	defer w.Close()
	payload := make([]byte, 9000)
	if n := testing.AllocsPerRun(10, func() {
		for range 100 {
			_ = w.Write(at, src, dst, payload)
		}
	}); n != 0 || w.Count() == 0 {
		t.Errorf("%v allocations, %d records", n, w.Count())
	}
}

func TestNamesChooseACompression(t *testing.T) {
	for ext, magic := range map[string]string{".zst": "\x28\xb5\x2f\xfd", ".gz": "\x1f\x8b", ".lz4": "\x04\x22\x4d\x18"} {
		name := filepath.Join(t.TempDir(), "out.pcap"+ext)
		w, err := Create(t.Context(), name, false)
		testenv.Must(t, err)
		const count = 500 // several buffers
		for range count {
			testenv.Must(t, w.Write(at, src, dst, make([]byte, 8000)))
		}
		testenv.Must(t, w.Flush()) // and not Close: the file is whole after each flush
		content, err := os.ReadFile(name)
		testenv.Must(t, err)
		capture, err := pcap.Open(pcap.Options{}, name)
		testenv.Must(t, err)
		read := 0
		report, err := capture.Read(t.Context(), func(*pcap.Datagram) error { read++; return nil })
		if !strings.HasPrefix(string(content), magic) || len(content) > count*800 || read != count ||
			w.Count() != count || err != nil || len(report.Warnings) > 0 {
			t.Errorf("%s: %d bytes hold %d records, with %v, %v", ext, len(content), read, report.Warnings, err)
		}
		testenv.Must(t, w.Close())
		if lines := testenv.Run(t, exec.Command(testenv.Program(t, "tshark", "tshark"), "-r",
			name)).Expect(0).Stdout; strings.Count(lines, "\n") != count {
			t.Errorf("%s: tshark reads %d records", ext, strings.Count(lines, "\n"))
		}
	}
}
