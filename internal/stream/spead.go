package stream

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// SPEAD's item IDs.
const (
	speadCounterItem       = 1
	speadHeapLengthItem    = 2
	speadOffsetItem        = 3
	speadPayloadLengthItem = 4
	speadControlItem       = 6

	// These are MeerKAT's conventions.
	speadTimestampItem = 0x1600
	speadDigitiserItem = 0x3101
	speadEngineItem    = 0x4101
	speadChannelItem   = 0x4103
)

// The values of the control item that matter here.
const speadStart, speadStop = 0, 2

// spead is the Streaming Protocol for Exchanging Astronomical Data. A heap is
// cut into packets, each of which starts with a list of big-endian items.
type spead struct {
	item  uint64 // the timestamp's ID; 0 for none
	named bool   // the rule names the item, so it has to be there
	step  uint64 // from one timestamp to the next; 0 to infer it
}

func parseSPEAD(options string) (format, error) {
	s := spead{item: speadTimestampItem}
	err := optionSet{
		"item": func(value string) error {
			if s.item, s.named = 0, value != "none"; !s.named {
				return nil
			}
			if positive(&s.item, 1<<23-1)(value) != nil || s.item > speadCounterItem && s.item <= speadControlItem {
				return errors.New("want the timestamp's item ID, such as 0x1600, or 1 for the heap counter, or none")
			}
			return nil
		},
		"step": positive(&s.step, 1<<47),
	}.parse(options)
	return s, err
}

func (spead) String() string { return "SPEAD" }

// A speadPacket is the items of a packet that matter here.
type speadPacket struct {
	bits               uint8 // of a value: 48 or 40
	size               int   // the items and the data
	counter, timestamp uint64
	counterAt, timeAt  int32 // payload offsets of the values; 0 if absent
	timeInData         bool  // the timestamp is not immediate
	data               area  // in the heap
	heapLength         uint64
	hasHeapLength      bool
	role               Role
	id                 identity // each part is one more than its item; 0 if absent
	others             uint64   // a digest of the other immediate items
}

func (s spead) read(payload []byte, p *speadPacket) bool {
	if len(payload) < 8 || payload[0] != 0x53 || payload[1] != 4 || payload[2]+payload[3] != 8 || payload[3] != 5 && payload[3] != 6 {
		return false
	}
	*p = speadPacket{bits: 8 * payload[3], size: 8 + 8*int(binary.BigEndian.Uint16(payload[6:]))}
	if p.size > len(payload) {
		return false
	}
	var (
		length               uint64
		hasOffset, hasLength bool
	)
	idShift, valueMask, valueAt := (p.bits+1)&63, lowBits(^uint64(0), p.bits), int32(payload[2])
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
			if id != speadCounterItem {
				continue
			}
		}
		switch id {
		case speadCounterItem:
			p.counter, p.counterAt = value, valueAt
		case speadHeapLengthItem:
			p.heapLength, p.hasHeapLength = value, true
		case speadOffsetItem:
			p.data.from, hasOffset = value, true
		case speadPayloadLengthItem:
			length, hasLength = value, true
		case speadControlItem:
			p.role = controlRole(value)
		case speadDigitiserItem:
			p.id[0] = value + 1
		case speadEngineItem:
			p.id[1] = value + 1
		case speadChannelItem:
			p.id[2] = value + 1
		default:
			p.others = p.others*31 + pointer
		}
	}
	if p.counterAt == 0 || !hasOffset || !hasLength || length > uint64(len(payload)-p.size) {
		return false
	}
	if s.item == speadCounterItem {
		p.id = identity{} // a sender numbers all its heaps together
	}
	p.size += int(length)
	p.data.to = p.data.from + length
	return true
}

func controlRole(control uint64) Role {
	switch control {
	case speadStart:
		return Opening
	case speadStop:
		return Closing
	}
	return Body
}

func (s spead) recognises(payload []byte) bool { return s.read(payload, &speadPacket{}) }

func (s spead) appendFields(fields []area, payload []byte) []area {
	var p speadPacket
	s.read(payload, &p)
	for _, at := range [...]int32{p.counterAt, p.timeAt} {
		if at != 0 {
			fields = append(fields, area{uint64(at), uint64(at) + uint64(p.bits/8)})
		}
	}
	return fields
}

func (s spead) firstLength(payload []byte) int {
	var p speadPacket
	if s.read(payload, &p) && s.recognises(payload[p.size:]) {
		return p.size
	}
	return len(payload)
}

func (s spead) numbering() numbering {
	return numbering{step: s.step, label: func(id identity) (label string) {
		for i, name := range [...]string{"digitiser", "engine", "channel"} {
			if id[i] != 0 {
				label += fmt.Sprintf(" %s %d", name, id[i]-1)
			}
		}
		return label
	}}
}
