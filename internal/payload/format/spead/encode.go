package spead

import "encoding/binary"

// An Item is one pointer of a packet.
type Item struct {
	ID, Value uint64
	Addressed bool // Value is an offset in the heap's data
}

// A Flavour is the number of bytes in an item's value.
type Flavour uint8

// The flavours, which SPEAD calls 64-40 and 64-48.
const (
	Flavour40 Flavour = 5
	Flavour48 Flavour = 6
)

// AppendItems adds the start of a packet: all but its data. Values wrap at the flavour's width.
func (f Flavour) AppendItems(buffer []byte, items ...Item) []byte {
	buffer = binary.BigEndian.AppendUint16(append(buffer, 0x53, 4, byte(8-f), byte(f), 0, 0), uint16(len(items)))
	for _, item := range items {
		pointer := item.ID<<(8*f) | item.Value&(1<<(8*f)-1)
		if !item.Addressed {
			pointer |= 1 << 63
		}
		buffer = binary.BigEndian.AppendUint64(buffer, pointer)
	}
	return buffer
}

// A Piece says which part of which heap a packet holds.
type Piece struct{ Counter, HeapLength, Offset, Length uint64 }

// AppendPiece is AppendItems with the four items of a piece before the others.
func (f Flavour) AppendPiece(buffer []byte, p Piece, others ...Item) []byte {
	var room [8]Item
	items := append(room[:0], Item{ID: counterItem, Value: p.Counter}, Item{ID: heapLengthItem, Value: p.HeapLength},
		Item{ID: offsetItem, Value: p.Offset}, Item{ID: payloadLengthItem, Value: p.Length})
	return f.AppendItems(buffer, append(items, others...)...)
}

// A descriptor tells a receiver the name and type of an item.
type descriptor struct {
	id                uint64
	name, description string
	kind              byte // 'u' or 'i'
	bits              uint16
	shape             []uint64 // empty for a single number
}

// appendTo adds the descriptor, which is a whole 64-48 packet of its own.
func (d *descriptor) appendTo(buffer []byte) []byte {
	const nameItem, descriptionItem, shapeItem, formatItem, idItem = 0x10, 0x11, 0x12, 0x13, 0x14
	items, data := []Item{{ID: idItem, Value: d.id}}, []byte(nil)
	add := func(id uint64, value []byte) {
		items, data = append(items, Item{id, uint64(len(data)), true}), append(data, value...)
	}
	add(nameItem, []byte(d.name))
	add(descriptionItem, []byte(d.description))
	add(formatItem, binary.BigEndian.AppendUint16([]byte{d.kind}, d.bits))
	var shape []byte
	for _, length := range d.shape { // a byte of flags, and 48 bits
		shape = append(shape, binary.BigEndian.AppendUint64(nil, length)[1:]...)
	}
	add(shapeItem, shape)
	size := uint64(len(data))
	return append(Flavour48.AppendPiece(buffer, Piece{1, size, 0, size}, items...), data...)
}

// descriptorHeap is a heap of one packet.
func descriptorHeap(counter uint64, descriptors ...descriptor) []byte {
	var (
		items []Item
		data  []byte
	)
	for _, d := range descriptors {
		items, data = append(items, Item{descriptorItem, uint64(len(data)), true}), d.appendTo(data)
	}
	size := uint64(len(data))
	return append(Flavour48.AppendPiece(nil, Piece{counter, size, 0, size}, items...), data...)
}
