package pcap_test

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

func eachCompression(t *testing.T, test func(*testing.T, capgen.Compression)) {
	for _, compression := range capgen.Compressions {
		t.Run(compression.Name, func(t *testing.T) { test(t, compression) })
	}
}

func TestCompressedInParts(t *testing.T) {
	want := capgen.Numbered(100, 3000)
	file := pcapng(want)
	eachCompression(t, func(t *testing.T, c capgen.Compression) {
		packed := c.Bytes(t, file[:5], file[5:100_001], nil, file[100_001:])
		got := read(t, packed)
		got.expect(t, want, nil)
		if got.Files[0].Compression != c.Name {
			t.Errorf("the file is %+v", got.Files[0])
		}
		collect(t.Context(), open(t, pcap.Options{}, pipeOf(t, packed))).expect(t, want, nil)
	})
}

func TestCompressedByTheRealPrograms(t *testing.T) {
	want := capgen.Numbered(100, 3000)
	for _, command := range []string{"gzip", "zstd --long", "pzstd", "xz -T2 --block-size=50000", "xz -9 -C sha256", "lz4 -BD -B4 -BX",
		"lz4 -l", "bzip2"} {
		t.Run(command, func(t *testing.T) {
			args := strings.Fields(command + " -c")
			from := strings.NewReplacer("pzstd", "zstd", "xz", "xz-utils").Replace(args[0])
			cmd := exec.Command(testenv.Program(t, args[0], from), args[1:]...)
			cmd.Stdin = bytes.NewReader(plain(want))
			packed, err := cmd.Output()
			testenv.Must(t, err)
			read(t, packed).expect(t, want, nil)
		})
	}
}

func TestCompressedCutAtEveryByte(t *testing.T) {
	want := capgen.Numbered(4, 20)
	file, first := plain(want), plain(want[:2])
	eachCompression(t, func(t *testing.T, c capgen.Compression) {
		packed := c.Bytes(t, first, file[len(first):])
		for size := len(c.Bytes(t, first)) + 1; size < len(packed); size++ {
			got := read(t, packed[:size])
			got.Skipped = nil // they depend on where the cut falls
			t.Logf("%d of %d bytes", size, len(packed))
			got.expect(t, want[:max(len(got.datagrams), 2)], nil, "cut off")
		}
		read(t, packed[:10]).expectError(t, c.Name+" data is cut off before any record")
		got := read(t, append(packed, make([]byte, 4096)...))
		got.Warnings = slices.DeleteFunc(got.Warnings, func(w string) bool { return strings.Contains(w, "cut off") })
		got.expect(t, want, nil)
	})
}

func TestCompressedCorruption(t *testing.T) {
	file := plain(capgen.Numbered(50, 200))
	eachCompression(t, func(t *testing.T, c capgen.Compression) {
		packed := c.Bytes(t, file)
		at := len(packed) - 3 // in what checks the data
		read(t, patched(packed, at, ^packed[at])).expectError(t, "damaged at byte offset", c.Name+" data is corrupt")
	})
}

func TestHugeWindowIsRefused(t *testing.T) {
	read(t, []byte("\x28\xb5\x2f\xfd\x00\xa8\x09\x00\x00a")).expectError(t, "zstd data asks for a window of over 128 MiB")

	const blockHeader, dictionary, checksum = 12, 16, 20
	packed := patched(capgen.Compressions[2].Bytes(t, plain(nil)), dictionary, 38) // 2 GiB
	binary.LittleEndian.PutUint32(packed[checksum:], crc32.ChecksumIEEE(packed[blockHeader:checksum]))
	read(t, packed).expectError(t, "xz data asks for a window of over 128 MiB")
}
