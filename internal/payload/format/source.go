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
	named     []stream.SourceField // one for each format that has the name
	fixed     stream.Field
	formats   Catalogue // whose checksums Set keeps right
}

// SourceFieldNames lists those that the known formats have, with those of any rules.
func SourceFieldNames(rules ...stream.Rule) (names []string) {
	for _, t := range Known(rules) {
		for _, field := range t.SourceFields {
			if !slices.Contains(names, field.Name) {
				names = append(names, field.Name)
			}
		}
	}
	return names
}

// ParseSourceField reads a name such as engine, or a number such as u16be@8.
func ParseSourceField(text string, rules ...stream.Rule) (f SourceField, err error) {
	f.Name, f.namesHost, f.formats = text, true, Known(rules)
	if strings.Contains(text, "@") {
		f.fixed, err = stream.ParseField(text, false)
		return f, err
	}
	for _, t := range f.formats {
		for _, field := range t.SourceFields {
			if field.Name == text {
				f.named = append(f.named, field)
				f.namesHost = f.named[0].NamesHost
			}
		}
	}
	if f.named == nil {
		err = fmt.Errorf("no field is called %q: want %s, or a number such as u16be@8", text,
			strings.Join(SourceFieldNames(rules...), ", "))
	}
	return f, err
}

// Find says where a payload has the field.
func (f *SourceField) Find(payload []byte) (stream.Field, bool) {
	for i := range f.named {
		if field, ok := f.named[i].Find(payload); ok {
			return field, true
		}
	}
	return f.fixed, f.named == nil && len(payload) >= f.fixed.End()
}

// Set changes the field that Find has found, and any that depend on it.
func (f *SourceField) Set(payload []byte, field stream.Field, value uint64) {
	change := value - field.Get(payload)
	if change == 0 {
		return
	}
	if _, mend := f.formats.checksumOf(payload); mend != nil {
		defer mend(payload)
	}
	field.Set(payload, value)
	for i := range f.named {
		named := &f.named[i]
		if named.Follow == nil {
			continue
		}
		if _, ok := named.Find(payload); ok {
			named.Follow(payload, change)
			return
		}
	}
}

// checksumOf gives the rule of a format whose checksum the payload has, and the function that mends that. It may be nil.
func (c Catalogue) checksumOf(payload []byte) (rule string, mend func(payload []byte)) {
	for i := 0; i < len(c) && mend == nil; i++ {
		if c[i].Checksum != nil {
			rule, mend = c[i].Text, c[i].Checksum(payload)
		}
	}
	return rule, mend
}

// MakeRoomBelow raises any index of the field, so that it stays above 0 if the field falls by so much.
func (f *SourceField) MakeRoomBelow(payload []byte, fall uint64) {
	for _, named := range f.named {
		if named.FindIndex == nil {
			continue
		}
		if index, ok := named.FindIndex(payload); ok {
			index.Add(payload, fall)
		}
	}
}

// NamesHost reports whether sources that differ in the field are machines of their own.
func (f *SourceField) NamesHost() bool { return f.namesHost }

// NamesEngine reports whether receivers tell the field from the heap counter.
func (f *SourceField) NamesEngine() bool { return f.Name == "engine" }

// HeapOf reports whether a payload is part of a heap.
func HeapOf(payload []byte) (heap stream.Heap, ok bool) {
	for all, i := known(), 0; i < len(all) && !ok; i++ {
		if heapOf := all[i].HeapOf; heapOf != nil {
			heap, ok = heapOf(payload)
		}
	}
	return heap, ok
}

// HeaderSize takes the first 16 bytes for the header of a payload whose format is not known.
func (c Catalogue) HeaderSize(payload []byte) int {
	for i := range c {
		if c[i].HeaderSize == nil {
			continue
		}
		if size := c[i].HeaderSize(payload); size > 0 {
			return size
		}
	}
	return min(len(payload), 16)
}

// SerialField finds a number that runs through all packets of the sending host.
func SerialField(payload []byte) (field stream.Field, ok bool) {
	for all, i := known(), 0; i < len(all) && !ok; i++ {
		if find := all[i].SerialField; find != nil {
			field, ok = find(payload)
		}
	}
	return field, ok
}
