package pcap

import (
	"fmt"
	"time"
)

// snoopMagic begins the format of Solaris's snoop (RFC 1761).
const snoopMagic = "snoop\x00\x00\x00"

func (r *fileReader) readSnoop() error {
	const fileHeaderSize, headerSize, ieee8023, ethernet = 16, 24, 0, 4
	r.file.Format = "snoop"
	if !r.need(fileHeaderSize) {
		return r.endedInHeader()
	}
	if version, link := be.Uint32(r.rest[8:]), be.Uint32(r.rest[12:]); version != 2 || link != ethernet && link != ieee8023 {
		return inputError{convertible(fmt.Sprintf("a snoop file of version %d and link type %d", version, link))}
	}
	r.declareLink(linkEthernet)
	r.rest = r.rest[fileHeaderSize:]
	for r.need(headerSize) {
		original, captured, size := be.Uint32(r.rest), be.Uint32(r.rest[4:]), be.Uint32(r.rest[8:])
		if size > maxRecord || uint64(size) < headerSize+uint64(captured) {
			return r.zerosOr(0, false, fmt.Sprintf("a record claims %d bytes, and %d for its packet", size, captured))
		}
		if err := r.needRecord(int(size), int(captured)); err != nil {
			return err
		}
		r.record.at = time.Unix(int64(be.Uint32(r.rest[16:])), int64(be.Uint32(r.rest[20:]))*1000)
		r.record.link, r.record.frame, r.record.snapped = linkEthernet, r.rest[headerSize:headerSize+captured], captured < original
		r.rest = r.rest[size:]
		if err := r.emit(); err != nil {
			return err
		}
	}
	return r.ended("inside a record's header", true)
}
