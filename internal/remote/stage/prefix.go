package stage

import (
	"io"

	"github.com/zeebo/xxh3"
)

// A prefix is the start of a file, as far as it has been hashed. A copy of it
// is a checkpoint.
type prefix struct {
	size int64
	hash xxh3.Hasher
}

func (p *prefix) add(data []byte) {
	_, _ = p.hash.Write(data) // a hash takes all
	p.size += int64(len(data))
}

// extend reads on from file up to end.
func (p *prefix) extend(file io.ReaderAt, end int64) error {
	buffer := make([]byte, min(chunkSize, end-p.size))
	for p.size < end {
		chunk := buffer[:min(chunkSize, end-p.size)]
		if _, err := file.ReadAt(chunk, p.size); err != nil {
			return err
		}
		p.add(chunk)
	}
	return nil
}

// digest is the XXH3-128 of the prefix, as xxhsum writes it.
func (p *prefix) digest() []byte {
	digest := p.hash.Sum128().Bytes()
	return digest[:]
}
