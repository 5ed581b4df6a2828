package pcap

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
	"github.com/pierrec/lz4/v4"
)

// maxHistory bounds the window that a compressed file may ask for. It is the
// zstd program's own limit, and twice what xz -9 uses.
const maxHistory = 128 << 20

// A codec is a compression format. Each reads on through joined files.
type codec struct {
	name, magic string
	open        func(io.Reader) (io.Reader, error)
}

var codecs = []codec{
	{"gzip", "\x1f\x8b", func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }},
	{"zstd", "\x28\xb5\x2f\xfd", func(r io.Reader) (io.Reader, error) {
		// With a concurrency of 1 it starts no goroutine, and needs no Close.
		return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxHistory))
	}},
	{"xz", "\xfd7zXZ\x00", func(r io.Reader) (io.Reader, error) { return xz.NewReader(r, maxHistory) }},
	{"lz4", "\x04\x22\x4d\x18", openLZ4},
	{"lz4", "\x02\x21\x4c\x18", openLZ4}, // the legacy frame
	{"bzip2", "BZh", func(r io.Reader) (io.Reader, error) { return bzip2.NewReader(r), nil }},
}

func openLZ4(r io.Reader) (io.Reader, error) { return lz4.NewReader(r), nil }

// findCodec looks at the start of a stream. It returns nil if that is not compressed.
func findCodec(stream *bufio.Reader) *codec {
	// Both zstd and lz4 files may begin with frames to skip, as pzstd's do.
	const skippableMagic, skippableHeader = 0x184d2a50, 8
	start, _ := stream.Peek(skippableHeader) // the next read meets the error again
	for len(start) == skippableHeader && binary.LittleEndian.Uint32(start)&^0xf == skippableMagic {
		_, _ = stream.Discard(skippableHeader + int(binary.LittleEndian.Uint32(start[4:])))
		start, _ = stream.Peek(skippableHeader)
	}
	for i := range codecs {
		if bytes.HasPrefix(start, []byte(codecs[i].magic)) {
			return &codecs[i]
		}
	}
	return nil
}

// A watchedReader keeps its first error, which decompressors may hide or rename.
type watchedReader struct {
	io.Reader
	err error
}

func (w *watchedReader) Read(to []byte) (n int, err error) {
	if w.err == nil {
		n, w.err = w.Reader.Read(to)
	}
	return n, w.err
}

const errNoBzip2Header = bzip2.StructuralError("bad magic value in continuation file")

// errStreamCut says that compressed data ends too early.
var errStreamCut = errors.New("the compressed data is cut off")

// A corruption says that compressed data is wrong.
type corruption struct{ error }

// A decompressor tells apart the ways in which compressed data can end.
type decompressor struct {
	codec      *codec
	source     *watchedReader
	compressed *bufio.Reader // reads source
	plain      io.Reader
}

func (d *decompressor) Read(to []byte) (n int, err error) {
	if d.plain == nil {
		if d.plain, err = d.codec.open(d.compressed); err != nil {
			return 0, d.classify(err)
		}
	}
	if n, err = d.plain.Read(to); err != nil {
		err = d.classify(err)
	}
	return n, err
}

func (d *decompressor) classify(err error) error {
	is := func(targets ...error) bool {
		for _, target := range targets {
			if errors.Is(err, target) {
				return true
			}
		}
		return false
	}
	switch {
	case d.source.err != nil && !errors.Is(d.source.err, io.EOF):
		return d.source.err
	case is(io.EOF):
		return io.EOF
	case is(io.ErrUnexpectedEOF, xz.ErrBuf):
		return errStreamCut
	case is(zstd.ErrWindowSizeExceeded, zstd.ErrDecoderSizeExceeded, xz.ErrMemlimit):
		return fmt.Errorf("its %s data asks for a window of over %d MiB; decompress it first, or into a pipe", d.codec.name, maxHistory>>20)
	case is(gzip.ErrHeader, zstd.ErrMagicMismatch, lz4.ErrInvalidFrame, errNoBzip2Header) && d.zerosFollow():
		return errStreamCut
	}
	return corruption{fmt.Errorf("the %s data is corrupt (%w)", d.codec.name, err)}
}

func (d *decompressor) zerosFollow() bool {
	tail := cursor{supply: &buffer{stream: d.compressed}}
	return tail.need(1) && tail.onlyZeros() && errors.Is(tail.err, io.EOF)
}
