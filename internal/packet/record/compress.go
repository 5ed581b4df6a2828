package record

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// A compressor makes a whole compressed frame of each piece of a file. Readers join
// such frames, so the file can be read whatever becomes of the writer.
type compressor struct {
	encoder interface {
		io.WriteCloser
		Reset(io.Writer)
	}
	frame bytes.Buffer
}

// newCompressor goes by the end of a file's name. It returns nil for a plain file.
func newCompressor(name string) (c *compressor, err error) {
	c = new(compressor)
	switch filepath.Ext(name) {
	case ".zst":
		c.encoder, err = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest),
			zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(bufferSize))
	case ".gz":
		c.encoder, err = gzip.NewWriterLevel(nil, gzip.BestSpeed)
	case ".lz4":
		writer := lz4.NewWriter(nil)
		c.encoder, err = writer, writer.Apply(lz4.BlockSizeOption(lz4.Block256Kb))
	default:
		return nil, nil
	}
	return c, err
}

// Compresses reports whether a recording of that name is compressed.
func Compresses(name string) bool {
	c, _ := newCompressor(name)
	return c != nil
}

// NameWarning is empty unless a name promises a compression that recordings do not have.
func NameWarning(name string) string {
	if ext := filepath.Ext(name); ext == ".xz" || ext == ".bz2" {
		return fmt.Sprintf("%s will not be compressed: only names that end in .zst, .lz4 or .gz are", name)
	}
	return ""
}

// compress returns a frame that is valid until the next call.
func (c *compressor) compress(plain []byte) ([]byte, error) {
	c.frame.Reset()
	c.encoder.Reset(&c.frame)
	_, err := c.encoder.Write(plain)
	err = errors.Join(err, c.encoder.Close())
	return c.frame.Bytes(), err
}
