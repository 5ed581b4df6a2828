package format

import (
	"cmp"
	"errors"
	"fmt"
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
	loop.Timing
	place string // the field as it was written
}

func parseCounter(text, options string) (_ loop.Loopable, err error) {
	place, step, hasStep := strings.Cut(text, "+")
	c := counter{place: place}
	if c.field, err = stream.ParseField(place, false); err != nil {
		return nil, err
	}
	other := func(field *stream.Field) func(string) error {
		return func(value string) (err error) {
			*field, err = stream.ParseField(value, false)
			if err == nil && overlap(*field, c.field) {
				return errors.New("it overlaps the counter")
			}
			return err
		}
	}
	var count stream.Field
	wholeBits := uint64(cmp.Or(int(c.field.Bits), 8*c.field.Width))
	bits := wholeBits
	takes := c.Options()
	delete(takes, "now")
	takes["key"], takes["count"], takes["bits"] = other(&c.key), other(&count), stream.Positive(&bits, wholeBits)
	if err := cmp.Or(takes.Parse(options), c.Check()); err != nil {
		return nil, err
	}
	if c.Live() && c.Rate == nil {
		return nil, errors.New("sync needs rate=HZ, the counts in a second")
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

func overlap(a, b stream.Field) bool {
	payload := make([]byte, max(a.End(), b.End()))
	a.Set(payload, a.Most())
	return b.Get(payload) != 0
}
