// Package stage copies files over an rc.Conn, so that a file under its final
// name is always whole, verified and synced. The comment of package rc has the formats.
package stage

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io/fs"
	"math"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/rdma/rc"
)

const (
	headerSize = 16
	digestSize = 16
	// chunkSize is the most data in a message: large enough that system calls cost
	// little, and small enough to stay in the cache from read to hash to write.
	chunkSize = 256 << 10
	// pieceSize is how much of a partial file is compared at a time.
	pieceSize   = 64 << 20
	longestPath = 4096 // bytes, as PATH_MAX

	// LargestReply bounds the server's messages.
	LargestReply = headerSize + 2*longestPath
)

type kind uint8

// The comments give the meaning of number and payload.
const (
	kindOffer  kind = 1 + iota // the size; path, NUL, the source's name
	kindCheck                  // compare up to this offset
	kindStart                  // data follows from this offset
	kindData                   // its offset; the data
	kindFinish                 // the size; the digest of the whole
	kindCancel

	kindAccept  // the bytes in the partial file
	kindDigest  // the offset; the digest up to there
	kindStored  // the size; the path
	kindFailed  // nothing; the reason
	kindPresent // nothing: a file of the offered size has the name
)

type offerFlags uint8

const (
	flagForce offerFlags = 1 << iota
	flagResume
	flagParents
	flagFolder // the path is a folder, whether or not it exists
	flagKeep   // the same file under the final name counts as stored
	allFlags   = flagKeep<<1 - 1
)

type message struct {
	kind    kind
	flags   offerFlags  // offers only
	perm    fs.FileMode // offers only
	number  int64
	payload []byte
}

// putHeader leaves the payload to the caller.
func (m message) putHeader(buffer []byte) {
	buffer[0], buffer[1] = byte(m.kind), byte(m.flags)
	binary.BigEndian.PutUint16(buffer[2:], uint16(m.perm))
	binary.BigEndian.PutUint32(buffer[4:], 0)
	binary.BigEndian.PutUint64(buffer[8:], uint64(m.number))
}

// parse checks all that needs no context. The payload stays in data.
func parse(data []byte) (message, error) {
	if len(data) < headerSize {
		return message{}, fmt.Errorf("the peer sent a message of %d bytes", len(data))
	}
	number := binary.BigEndian.Uint64(data[8:])
	m := message{kind(data[0]), offerFlags(data[1]), fs.FileMode(binary.BigEndian.Uint16(data[2:])), int64(number), data[headerSize:]}
	valid := number <= math.MaxInt64 && binary.BigEndian.Uint32(data[4:]) == 0 && (m.kind == kindOffer || m.flags == 0 && m.perm == 0)
	switch m.kind {
	case kindOffer:
		path, name := m.names()
		valid = valid && m.flags <= allFlags && m.perm <= fs.ModePerm && len(path)+len(name) < longestPath &&
			name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/\x00")
	case kindCheck, kindStart, kindCancel, kindAccept, kindPresent:
		valid = valid && len(m.payload) == 0
	case kindFinish, kindDigest:
		valid = valid && len(m.payload) == digestSize
	case kindData, kindStored, kindFailed:
		valid = valid && len(m.payload) > 0
	default:
		valid = false
	}
	if !valid {
		return message{}, fmt.Errorf("the peer sent a malformed message of kind %d", m.kind)
	}
	return m, nil
}

// names splits an offer's payload.
func (m message) names() (path, name string) {
	before, after, _ := bytes.Cut(m.payload, []byte{0})
	return string(before), string(after)
}

func (m message) outOfTurn() error {
	return fmt.Errorf("the peer sent a message of kind %d with number %d out of turn", m.kind, m.number)
}

// send cuts off a payload that does not fit, which only a reason can be.
func send(conn *rc.Conn, deadline time.Time, m message) error {
	buffer, err := conn.Reserve(deadline)
	if err != nil {
		return err
	}
	m.putHeader(buffer)
	return conn.Send(headerSize + copy(buffer[headerSize:], m.payload))
}

func receive(conn *rc.Conn, deadline time.Time) (message, error) {
	got, err := conn.Receive(deadline)
	if err != nil {
		return message{}, err
	}
	return parse(got.Data)
}
