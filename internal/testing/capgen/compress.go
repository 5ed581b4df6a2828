package capgen

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"testing"

	"github.com/dsnet/compress/bzip2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/ulikunitz/xz"
)

// A Compression is a compressed format, named as its program is.
type Compression struct {
	Name string
	open func(io.Writer) (io.WriteCloser, error)
}

// Compressions lists all that the reader takes.
var Compressions = []Compression{
	{"gzip", func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil }},
	{"zstd", func(w io.Writer) (io.WriteCloser, error) { return zstd.NewWriter(w, zstd.WithEncoderConcurrency(1)) }},
	{"xz", func(w io.Writer) (io.WriteCloser, error) { return xz.WriterConfig{DictCap: 1 << 16}.NewWriter(w) }},
	{"lz4", func(w io.Writer) (io.WriteCloser, error) {
		writer := lz4.NewWriter(w)
		return writer, writer.Apply(lz4.BlockSizeOption(lz4.Block64Kb))
	}},
	{"bzip2", func(w io.Writer) (io.WriteCloser, error) { return bzip2.NewWriter(w, &bzip2.WriterConfig{Level: 1}) }},
}

// Bytes compresses each part by itself, and joins the results.
func (c Compression) Bytes(t testing.TB, parts ...[]byte) []byte {
	t.Helper()
	var file bytes.Buffer
	for _, part := range parts {
		writer, err := c.open(&file)
		if err == nil {
			_, err = writer.Write(part)
			err = errors.Join(err, writer.Close())
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return file.Bytes()
}
