package pcap

import (
	"fmt"
	"time"
)

// ERF is the format of Endace's capture cards. A file is records and nothing else.
const (
	erfHeaderSize = 16
	erfMore       = 0x80 // in the type, and in each extension header: another one follows

	erfIPv4, erfIPv6, erfMetadata, erfPadding = 22, 23, 27, 48
)

func erfType(record []byte) byte  { return record[8] &^ erfMore }
func erfLength(record []byte) int { return int(be.Uint16(record[10:])) }

func erfIsEthernet(kind byte) bool { return kind == 2 || kind == 11 || kind == 16 || kind == 20 }

func erfIsPlausible(header []byte) bool {
	return erfType(header) != 0 && erfType(header) <= erfPadding && erfLength(header) >= erfHeaderSize
}

// erfFrame returns what a record holds, and its link type: linkERF if that is not known.
func erfFrame(record []byte) (linkType, []byte, reason) {
	if len(record) < erfHeaderSize {
		return linkERF, nil, tooShort
	}
	kind, data := erfType(record), record[erfHeaderSize:]
	for more := record[8]; more&erfMore != 0 && len(data) > 0; data = after(data, 8) {
		more = data[0]
	}
	switch {
	case erfIsEthernet(kind):
		return linkEthernet, after(data, 2), accepted
	case kind == erfIPv4 || kind == erfIPv6:
		return linkRaw, data, accepted
	case kind == erfMetadata || kind == erfPadding:
		return linkERF, nil, notUDP
	}
	return linkERF, nil, unknownLink
}

// erfIsSnapped reports whether the card kept less than the whole frame.
func erfIsSnapped(record []byte) bool {
	_, frame, why := erfFrame(record)
	return why == accepted && len(frame) < int(be.Uint16(record[14:]))
}

// beginsLikeERF judges by the first headers, as the format has no magic number. Two are
// enough unless the file may be a raw recording, whose bytes can be anything.
func (r *fileReader) beginsLikeERF() bool {
	if !r.need(erfHeaderSize) || !erfIsPlausible(r.rest) {
		return false
	}
	kind, next := erfType(r.rest), erfLength(r.rest)
	if !erfIsEthernet(kind) && kind != erfIPv4 && kind != erfIPv6 && kind != erfMetadata {
		return false
	}
	headers := 2
	if r.raw.newFramer != nil {
		headers = 16
	}
	for seen := 1; seen < headers; seen++ {
		if !r.need(next + erfHeaderSize) {
			return len(r.rest) >= next || seen > 2
		}
		if !erfIsPlausible(r.rest[next:]) {
			return allZero(r.rest[next:next+erfHeaderSize]) && (seen > 2 || r.raw.newFramer == nil)
		}
		next += erfLength(r.rest[next:])
	}
	return true
}

func (r *fileReader) readERF() error {
	r.file.Format = "ERF"
	r.declareLink(linkERF)
	for r.need(erfHeaderSize) {
		kind, length := erfType(r.rest), erfLength(r.rest)
		if !erfIsPlausible(r.rest) {
			return r.zerosOr(0, false, fmt.Sprintf("a record claims type %d and %d bytes", kind, length))
		}
		if err := r.needRecord(length, length); err != nil {
			return err
		}
		record := r.rest[:length]
		r.rest = r.rest[length:]
		if kind == erfMetadata || kind == erfPadding {
			continue
		}
		// The fraction counts 2^-32 s.
		r.record.at = time.Unix(int64(le.Uint32(record[4:])), int64((uint64(le.Uint32(record))*1e9+1<<31)>>32))
		r.record.link, r.record.frame = linkERF, record
		if err := r.emit(); err != nil {
			return err
		}
	}
	return r.ended("inside a record's header", true)
}
