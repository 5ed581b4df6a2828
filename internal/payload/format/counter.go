package format

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/udpreplay/udpreplay/internal/payload/check"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A counter is an unsigned number at a fixed place in the payload.
type counter struct {
	field stream.Field
	bits  uint8        // at which it wraps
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

func parseCounter(text, options string) (_ loop.Loopable, err error) {
	place, step, hasStep := strings.Cut(text, "+")
	c := counter{place: place}
	if c.field, err = parseField(place); err != nil {
		return nil, err
	}
	other := func(field *stream.Field) func(string) error {
		return func(value string) (err error) {
			*field, err = parseField(value)
			if field.Offset < c.field.End() && c.field.Offset < field.End() {
				return errors.New("it overlaps the counter")
			}
			return err
		}
	}
	var count stream.Field
	wholeBits := uint64(8 * c.field.Width)
	bits := wholeBits
	known := stream.Options{"key": other(&c.key), "count": other(&count), "bits": stream.Positive(&bits, wholeBits)}
	if err := known.Parse(options); err != nil {
		return nil, err
	}
	c.bits = uint8(bits)
	if bits < wholeBits {
		c.field.Bits = c.bits
	}
	if hasStep {
		if err := stream.Positive(&c.step, c.field.Most())(step); err != nil {
			return nil, fmt.Errorf("step: %w", err)
		}
	}
	c.end = max(c.field.End(), c.key.End(), count.End())
	if count.Width > 0 {
		return messageCounter{c, count}, nil
	}
	return c, nil
}

func (c counter) String() string { return fmt.Sprintf("at least %d bytes long", c.end) }

func (c counter) Recognises(payload []byte) bool { return len(payload) >= c.end }

func (c counter) Read(payload []byte) (stream.Header, bool) {
	if !c.Recognises(payload) {
		return stream.Header{}, false
	}
	return stream.Header{
		ID: stream.Identity{c.key.Get(payload)}, Anonymous: c.key.Width == 0,
		Count: c.field.Get(payload), Bits: c.bits, Ordinal: true,
	}, true
}

func (counter) Traits() stream.Traits { return stream.Traits{} }

func (c counter) ReadTime(payload []byte) (stream.Header, bool) { return c.Read(payload) }

func (c counter) AppendFields(fields []stream.Range, _ []byte) []stream.Range {
	return append(fields, stream.Range{From: uint64(c.field.Offset), To: uint64(c.field.End())})
}

// Numbering relies on a pass being a whole number of strides.
func (c counter) Numbering() stream.Numbering {
	numbering := stream.Numbering{CountName: "counter", Step: c.step}
	if c.key.Width > 0 {
		numbering.Label = func(id stream.Identity) string { return fmt.Sprintf(" key %d", id[0]) }
	}
	return numbering
}

func (c counter) NewChecker(arrivals *check.Arrivals) check.RuleChecker {
	return check.NewCountChecker(c, arrivals)
}
