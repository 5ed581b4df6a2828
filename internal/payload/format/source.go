package format

import (
	"fmt"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A SourceField tells sources apart. It is a field that formats have by name, or a number
// at a fixed place in every payload.
type SourceField struct {
	Name      string
	namesHost bool
	formats   []stream.Identified
	followers []stream.Follower
	fixed     stream.Field
}

// SourceFieldNames lists those that formats have.
func SourceFieldNames() (names []string) {
	for _, f := range formatsThatAre[stream.Identified]() {
		for _, name := range f.SourceFields() {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

func formatsThatAre[T any]() (formats []T) {
	for _, rule := range All() {
		if f, ok := rule.Format.(T); ok {
			formats = append(formats, f)
		}
	}
	return formats
}

// ParseSourceField reads a name such as engine, or a number such as u16be@8.
func ParseSourceField(text string) (f SourceField, err error) {
	f.Name, f.namesHost = text, !slices.Contains([]string{"channel", "thread", "beam", "substation"}, text)
	if strings.Contains(text, "@") {
		f.fixed, err = parseField(text)
		return f, err
	}
	for _, format := range formatsThatAre[stream.Identified]() {
		if !slices.Contains(format.SourceFields(), text) {
			continue
		}
		f.formats = append(f.formats, format)
		if follower, ok := format.(stream.Follower); ok {
			f.followers = append(f.followers, follower)
		}
	}
	if f.formats == nil {
		err = fmt.Errorf("no field is called %q: want %s, or a number such as u16be@8", text, strings.Join(SourceFieldNames(), ", "))
	}
	return f, err
}

// Find says where a payload has the field.
func (f *SourceField) Find(payload []byte) (stream.Field, bool) {
	for _, format := range f.formats {
		if field, ok := format.SourceField(payload, f.Name); ok {
			return field, true
		}
	}
	return f.fixed, f.formats == nil && len(payload) >= f.fixed.End()
}

// Set changes the field that Find has found, and any that depend on it.
func (f *SourceField) Set(payload []byte, field stream.Field, value uint64) {
	change := value - field.Get(payload)
	if change == 0 {
		return
	}
	field.Set(payload, value)
	for _, follower := range f.followers {
		follower.Follow(payload, f.Name, change)
	}
}

// MakeRoomBelow raises any index of the field, so that it stays above 0 if the field falls by so much.
func (f *SourceField) MakeRoomBelow(payload []byte, fall uint64) {
	for _, format := range f.formats {
		if indexed, ok := format.(stream.Indexed); ok {
			if index, has := indexed.IndexField(payload, f.Name); has {
				index.Add(payload, fall)
			}
		}
	}
}

// NamesHost reports whether sources that differ in the field are machines of their own.
func (f *SourceField) NamesHost() bool { return f.namesHost }

// NamesEngine reports whether receivers tell the field from the heap counter.
func (f *SourceField) NamesEngine() bool { return f.Name == "engine" }

var (
	heapedFormats = formatsThatAre[stream.Heaped]()
	headedFormats = formatsThatAre[stream.Headed]()
	serialFormats = formatsThatAre[stream.Serial]()
)

// HeapOf reports whether a payload is part of a heap.
func HeapOf(payload []byte) (heap stream.Heap, ok bool) {
	for i := 0; i < len(heapedFormats) && !ok; i++ {
		heap, ok = heapedFormats[i].HeapOf(payload)
	}
	return heap, ok
}

// HeaderSize takes the first 16 bytes for the header of a payload whose format is not known.
func HeaderSize(payload []byte) int {
	for _, f := range headedFormats {
		if size := f.HeaderSize(payload); size > 0 {
			return size
		}
	}
	return min(len(payload), 16)
}

// SerialField finds a number that runs through all packets of the sending host.
func SerialField(payload []byte) (field stream.Field, ok bool) {
	for i := 0; i < len(serialFormats) && !ok; i++ {
		field, ok = serialFormats[i].SerialField(payload)
	}
	return field, ok
}
