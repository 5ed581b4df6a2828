package rc

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
)

// Every record of the handshake starts with a recordHeader. The header and the
// refusal stay the same in all versions, so that any two can say what is wrong.
const (
	version       = 1
	longestReason = 1024 // bytes; no other record is as long
)

var (
	magic = [4]byte{'U', 'D', 'P', 'R'}

	errForeign = errors.New("the peer does not speak udpreplay's protocol")
)

type recordKind uint8

const (
	kindRefusal recordKind = iota
	kindHello
	kindChallenge
	kindOffer
	kindAnswer
	kindEnd
)

type recordHeader struct {
	Magic   [4]byte
	Version uint8
	Kind    recordKind
	Length  uint16 // of the body
}

// A body is the fixed-size part of a record, sent big-endian in field order.
type body interface{ check() error }

type (
	nonce [32]byte
	proof [32]byte
)

type hello struct {
	Service Service
	Nonce   nonce
}

type challenge struct {
	NeedsToken uint8
	Nonce      nonce
}

// terms are what the client offers, and what the server answers.
type terms struct {
	Transports transports // the answer names exactly one
	Depth      uint32     // messages or frames in flight
	Largest    uint32     // bytes in the largest message or frame that this end sends
	Endpoint   endpoint   // zero without overVerbs
}

type signedTerms struct {
	Terms terms
	Proof proof // zero without a token
}

type endOfRun struct{ Packets uint64 }

type transports uint8

const (
	overTCP transports = 1 << iota
	overVerbs
)

type addressing uint8

const (
	infiniBand addressing = 1 + iota
	roceV1
	roceV2
)

func (a addressing) String() string {
	return [...]string{infiniBand: "InfiniBand", roceV1: "RoCE v1", roceV2: "RoCE v2"}[a]
}

// An endpoint is all that one end must know to reach the other's queue pair.
type endpoint struct {
	Addressing addressing
	NeedsGID   uint8 // 1 if the LID is not enough, as always on RoCE
	GID        [16]byte
	LID        uint16 // InfiniBand only
	MTU        uint16 // bytes
	QPN, PSN   uint32 // 24 bits each
}

const (
	mask24            = 1<<24 - 1
	firstMulticastLID = 0xc000
)

func (h *hello) check() error {
	if h.Service < frames || h.Service > Ping {
		return fmt.Errorf("unknown service %d", h.Service)
	}
	return nil
}

func (c *challenge) check() error {
	if c.NeedsToken > 1 {
		return fmt.Errorf("unknown authentication %d", c.NeedsToken)
	}
	return nil
}

func (e *endOfRun) check() error {
	if e.Packets >= 1<<63 {
		return fmt.Errorf("%d packets cannot have been sent", e.Packets)
	}
	return nil
}

func (s *signedTerms) check() error {
	switch t := s.Terms; {
	case t.Transports == 0 || t.Transports > overTCP|overVerbs:
		return fmt.Errorf("unknown transports %#x", t.Transports)
	case t.Depth == 0 || t.Depth > mostDepth:
		return fmt.Errorf("depth %d is not from 1 to %d", t.Depth, mostDepth)
	case t.Largest > LargestMessage:
		return fmt.Errorf("messages of %d bytes exceed the limit of %d", t.Largest, LargestMessage)
	case t.Transports&overVerbs != 0:
		return t.Endpoint.check()
	case t.Endpoint != endpoint{}:
		return errors.New("the terms describe a queue pair, but do not offer verbs")
	}
	return nil
}

func (e *endpoint) check() error {
	gid := netip.AddrFrom16(e.GID).Unmap()
	switch {
	case e.Addressing < infiniBand || e.Addressing > roceV2:
		return fmt.Errorf("unknown addressing %d", e.Addressing)
	case e.NeedsGID > 1, gid.IsUnspecified(), gid.IsMulticast(),
		e.Addressing == infiniBand && (e.LID == 0 || e.LID >= firstMulticastLID),
		e.Addressing != infiniBand && (e.LID != 0 || e.NeedsGID == 0):
		return fmt.Errorf("LID %d with GID %v is not a valid %v address", e.LID, gid, e.Addressing)
	case e.MTU < 256 || e.MTU > 4096 || e.MTU&(e.MTU-1) != 0:
		return fmt.Errorf("%d is no verbs MTU", e.MTU)
	case e.QPN < 2 || e.QPN >= mask24: // the others are for management and multicast
		return fmt.Errorf("%d is not a valid RC queue pair number", e.QPN)
	case e.PSN > mask24:
		return fmt.Errorf("PSN %d has more than 24 bits", e.PSN)
	}
	return nil
}

// A refusal is the reason that the peer gave for ending the handshake.
type refusal string

func (r refusal) Error() string { return "refused: " + string(r) }

func writeRecord(w io.Writer, kind recordKind, content body) error {
	encoded, err := binary.Append(nil, binary.BigEndian, content)
	if err != nil {
		return err
	}
	return writeEncoded(w, kind, encoded)
}

func writeRefusal(w io.Writer, reason error) error {
	text := reason.Error()
	return writeEncoded(w, kindRefusal, []byte(strings.ToValidUTF8(text[:min(len(text), longestReason)], "")))
}

func writeEncoded(w io.Writer, kind recordKind, encoded []byte) error {
	record, err := binary.Append(nil, binary.BigEndian, recordHeader{magic, version, kind, uint16(len(encoded))})
	if err == nil {
		_, err = w.Write(append(record, encoded...))
	}
	return err
}

// readRecord reads a record of that kind into content, and checks every field.
func readRecord(r io.Reader, kind recordKind, content body) error {
	var header recordHeader
	if err := binary.Read(r, binary.BigEndian, &header); err != nil {
		return err
	}
	if header.Magic != magic || header.Length > longestReason {
		return errForeign
	}
	encoded := make([]byte, header.Length)
	if _, err := io.ReadFull(r, encoded); err != nil {
		return err
	}
	switch {
	case header.Kind == kindRefusal:
		return refusal(encoded)
	case header.Version != version:
		return fmt.Errorf("protocol versions %d and %d differ (use the same release at both ends)", header.Version, version)
	case header.Kind != kind || len(encoded) != binary.Size(content):
		return fmt.Errorf("got record %d of %d bytes in place of record %d", header.Kind, len(encoded), kind)
	}
	if _, err := binary.Decode(encoded, binary.BigEndian, content); err != nil {
		return err
	}
	return content.check()
}
