package format

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A counter is an unsigned number at a fixed place in the payload.
type counter struct {
	field stream.Field
	step  uint64       // what a pass adds; 0 to infer it
	key   stream.Field // tells sources apart, unless its width is 0
	end   int          // of the last field that is read
	place string       // the field as it was written
}

var fieldSyntax = regexp.MustCompile(`^u(8|16|24|32|40|48|56|64)(be|le)?@(\w+)$`)

func parseField(text string) (stream.Field, error) {
	parts := fieldSyntax.FindStringSubmatch(text)
	if parts == nil || parts[2] == "" && parts[1] != "8" {
		return stream.Field{}, errors.New("a number is a width (u8 to u64, in whole bytes), be or le, and @OFFSET, as in u32le@12")
	}
	bits, _ := strconv.Atoi(parts[1])
	offset, err := stream.ParseNumber(parts[3])
	if most := uint64(maxPayload - bits/8); err != nil || offset > most {
		return stream.Field{}, fmt.Errorf("offset: want a whole number from 0 to %d", most)
	}
	return stream.Field{Offset: int(offset), Width: bits / 8, LittleEndian: parts[2] == "le"}, nil
}

func parseCounter(text, options string) (_ stream.Format, err error) {
	place, step, hasStep := strings.Cut(text, "+")
	c := counter{place: place}
	if c.field, err = parseField(place); err != nil {
		return nil, err
	}
	if hasStep {
		if err := stream.Positive(&c.step, c.field.Most())(step); err != nil {
			return nil, fmt.Errorf("step: %w", err)
		}
	}
	other := func(field *stream.Field) func(string) error {
		return func(value string) (err error) {
			if *field, err = parseField(value); field.Offset < c.field.End() && c.field.Offset < field.End() {
				return errors.New("it overlaps the counter")
			}
			return err
		}
	}
	var count stream.Field
	err = stream.Options{"key": other(&c.key), "count": other(&count)}.Parse(options)
	if c.end = max(c.field.End(), c.key.End(), count.End()); count.Width > 0 {
		return messageCounter{c, count}, err
	}
	return c, err
}

func (c counter) String() string { return fmt.Sprintf("at least %d bytes long", c.end) }

func (c counter) Recognises(payload []byte) bool { return len(payload) >= c.end }

func (c counter) Read(payload []byte) (stream.Header, bool) {
	if !c.Recognises(payload) {
		return stream.Header{}, false
	}
	return stream.Header{ID: stream.Identity{c.key.Get(payload)}, Count: c.field.Get(payload), Bits: uint8(8 * c.field.Width), Ordinal: true}, true
}

func (c counter) ReadTime(payload []byte) (stream.Header, bool) { return c.Read(payload) }

func (c counter) AppendFields(fields []stream.Range, _ []byte) []stream.Range {
	return append(fields, stream.Range{From: uint64(c.field.Offset), To: uint64(c.field.End())})
}

// Numbering relies on a pass being a whole number of strides.
func (c counter) Numbering() stream.Numbering {
	if c.key.Width == 0 {
		return stream.Numbering{Step: c.step}
	}
	return stream.Numbering{Step: c.step, Label: func(id stream.Identity) string { return fmt.Sprintf(" key %d", id[0]) }}
}

func (c counter) NewChecker() stream.RuleChecker { return stream.NewNumberedChecker(c) }
