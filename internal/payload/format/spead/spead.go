// Package spead is the Streaming Protocol for Exchanging Astronomical Data. A heap is
// cut into packets, each of which starts with a list of big-endian items.
package spead

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// SPEAD's item IDs.
const (
	counterItem       = 1
	heapLengthItem    = 2
	offsetItem        = 3
	payloadLengthItem = 4
	descriptorItem    = 5
	controlItem       = 6

	// These are MeerKAT's conventions.
	timestampItem = 0x1600
	digitiserItem = 0x3101
	statusItem    = 0x3102
	samplesItem   = 0x3300
	engineItem    = 0x4101
	channelItem   = 0x4103
	spectraItem   = 0x4300
)

// The values of the control item that matter here.
const controlStart, controlStop = 0, 2

// A format is SPEAD with the options of a rule.
type format struct {
	item  uint64 // the timestamp's ID; 0 for none
	named bool   // the rule names the item, so it has to be there
	step  uint64 // from one timestamp to the next; 0 to infer it
	*loop.Timing
}

// Parse reads the options of a rule.
func Parse(options string) (loop.Loopable, error) {
	s := format{item: timestampItem, Timing: new(loop.Timing)}
	takes := s.Options()
	takes["step"] = stream.Positive(&s.step, 1<<47)
	takes["item"] = func(value string) error {
		s.item, s.named = 0, value != "none"
		if s.named && (stream.Positive(&s.item, 1<<23-1)(value) != nil || s.item > counterItem && s.item <= controlItem) {
			return errors.New("want the timestamp's item ID, such as 0x1600, or 1 for the heap counter, or none")
		}
		return nil
	}
	err := cmp.Or(takes.Parse(options), s.Check())
	if err == nil && s.item <= counterItem && (s.Rate != nil || s.Stamps()) {
		err = errors.New("rate, start, sync and now need a timestamp, but item= does not name one")
	}
	return s, err
}

func (format) String() string { return "SPEAD" }

// A packet is the items of a packet that matter here.
type packet struct {
	bits               uint8 // of a value: 48 or 40
	size               int   // the items and the data
	counter, timestamp uint64
	counterAt, timeAt  int32        // payload offsets of the values; 0 if absent
	timeInData         bool         // the timestamp is not immediate
	data               stream.Range // in the heap
	heapLength         uint64
	hasHeapLength      bool
	role               loop.Role
	id                 stream.Identity // each part is one more than its item; 0 if absent
	others             uint64          // a digest of the other immediate items
}

func (s format) read(payload []byte, p *packet) bool {
	if len(payload) < 8 || payload[0] != 0x53 || payload[1] != 4 || payload[2]+payload[3] != 8 || payload[3] != 5 && payload[3] != 6 {
		return false
	}
	*p = packet{bits: 8 * payload[3], size: 8 + 8*int(binary.BigEndian.Uint16(payload[6:]))}
	if p.size > len(payload) {
		return false
	}
	var (
		length               uint64
		hasOffset, hasLength bool
	)
	idShift, valueMask, valueAt := (p.bits+1)&63, stream.LowBits(^uint64(0), p.bits), int32(payload[2])
	for items := payload[8:p.size]; len(items) >= 8; items = items[8:] {
		pointer := binary.BigEndian.Uint64(items)
		id, value := pointer<<1>>idShift, pointer&valueMask
		valueAt += 8
		if immediate := pointer>>63 != 0; !immediate {
			p.timeInData = p.timeInData || id == s.item && id != 0
			continue
		}
		if id == s.item && id != 0 {
			p.timestamp, p.timeAt = value, valueAt
			if id != counterItem {
				continue
			}
		}
		switch id {
		case counterItem:
			p.counter, p.counterAt = value, valueAt
		case heapLengthItem:
			p.heapLength, p.hasHeapLength = value, true
		case offsetItem:
			p.data.From, hasOffset = value, true
		case payloadLengthItem:
			length, hasLength = value, true
		case controlItem:
			p.role = controlRole(value)
		case digitiserItem:
			p.id[0] = value + 1
		case engineItem:
			p.id[1] = value + 1
		case channelItem:
			p.id[2] = value + 1
		default:
			p.others = p.others*31 + pointer
		}
	}
	if p.counterAt == 0 || !hasOffset || !hasLength || length > uint64(len(payload)-p.size) {
		return false
	}
	if s.item == counterItem {
		p.id = stream.Identity{} // a sender numbers all its heaps together
	}
	p.size += int(length)
	p.data.To = p.data.From + length
	return true
}

func controlRole(control uint64) loop.Role {
	switch control {
	case controlStart:
		return loop.Opening
	case controlStop:
		return loop.Closing
	}
	return loop.Body
}

func (s format) Recognises(payload []byte) bool { return s.size(payload) > 0 }

// size is that of the packet that payload begins with, or 0.
func (s format) size(payload []byte) int {
	var p packet
	if s.read(payload, &p) {
		return p.size
	}
	if station, ok := readStation(payload); ok {
		return station.size
	}
	return 0
}

func (s format) AppendFields(fields []stream.Range, payload []byte) []stream.Range {
	var p packet
	if station, ok := readStation(payload); ok {
		p = packet{counterAt: int32(station.counterAt), timeAt: int32(station.timeAt), bits: 48}
	} else {
		s.read(payload, &p)
	}
	for _, at := range [...]int32{p.counterAt, p.timeAt} {
		if at != 0 {
			fields = append(fields, stream.Range{From: uint64(at), To: uint64(at) + uint64(p.bits/8)})
		}
	}
	return fields
}

func (s format) FirstLength(payload []byte) int {
	if size := s.size(payload); size > 0 && s.Recognises(payload[size:]) {
		return size
	}
	return len(payload)
}

func (s format) numbering() stream.Numbering {
	return stream.Numbering{Step: s.step, Label: func(id stream.Identity) (label string) {
		for i, name := range [...]string{"digitiser", "engine", "channel"} {
			if id[i] != 0 {
				label += fmt.Sprintf(" %s %d", name, id[i]-1)
			}
		}
		return label
	}}
}
