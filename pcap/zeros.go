package pcap

import (
	"bytes"
	"errors"
	"fmt"
)

// A crash can leave a file with zeros in place of its last data.
const (
	// blockSize divides the offset at which a file system's zeros begin.
	blockSize = 4096
	// mostPadding is more zeros than a link adds to a frame.
	mostPadding = 32
)

// needRecord makes sure that rest holds a whole record of that size, whose header claims so many bytes.
func (r *fileReader) needRecord(size, claimed int) error {
	switch {
	case r.dataFollows(size):
	case !r.need(size):
		return r.ended(fmt.Sprintf("inside a record of %d bytes", claimed), true)
	case r.runsIntoZeros(size):
		return r.zerosOr(size, true, "zeros begin inside a record, and stand in place of the next")
	}
	return nil
}

// dataFollows is the quick part of needRecord.
func (r *fileReader) dataFollows(size int) bool {
	return len(r.rest) >= size+8 && le.Uint64(r.rest[size:size+8]) != 0
}

// runsIntoZeros reports whether zeros stand in place of the next record's header, and seem to
// begin within the record of that size at the cursor. It may move rest.
func (r *fileReader) runsIntoZeros(size int) bool {
	zeros := size - len(bytes.TrimRight(r.rest[:size], "\x00"))
	end := r.offset() + int64(size)
	if intoBlock := int((end-1)%blockSize) + 1; zeros < min(intoBlock, mostPadding) {
		return false
	}
	next := func() []byte { return r.rest[size:min(len(r.rest), size+recordHeaderSize)] }
	if r.input.isPipe && len(next()) == 0 || !allZero(next()) { // a live capture must not wait for its next packet
		return false
	}
	r.need(size + recordHeaderSize)
	return len(next()) > 0 && allZero(next())
}

// zerosOr judges the record at the cursor, which is wrong from its byte at on.
// If only zeros follow there, the file was cut off; if not, it is damaged.
func (r *fileReader) zerosOr(at int, inPacket bool, cause string) error {
	offset := r.offset()
	r.rest = r.rest[at:]
	if !r.onlyZeros() {
		return &damage{offset, cause}
	}
	if err := r.ended("", false); err != nil && !errors.Is(r.err, errStreamCut) {
		return err
	}
	return &cutOff{offset, "where only zeros follow", inPacket}
}
