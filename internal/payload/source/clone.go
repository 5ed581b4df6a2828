package source

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/internal/payload/format"
)

const (
	// mostCopies of one datagram keep a mistyped range from filling the memory.
	mostCopies = 1 << 20
	mostClones = 8
)

// A Clone makes a copy of each datagram for each value of a field.
type Clone struct {
	field  format.SourceField
	values []uint64
	// to is empty, or has a destination for each run of values. Port 0 keeps the captured port.
	to []netip.AddrPort
}

// ParseClone reads FIELD=VALUES[,to=ADDR[+MORE][:PORT]], such as channel=0-240/16,to=239.9.0.0+15.
func ParseClone(text string) (c Clone, err error) {
	name, list, hasValues := strings.Cut(text, "=")
	if !hasValues {
		return c, errors.New("want FIELD=VALUES, such as engine=0-63")
	}
	if c.field, err = format.ParseSourceField(name); err != nil {
		return c, err
	}
	for part := range strings.SplitSeq(list, ",") {
		if where, isTo := strings.CutPrefix(part, "to="); isTo {
			to, err := endpoint.ParseAddresses(where)
			if err != nil {
				return c, fmt.Errorf("to: %w", err)
			}
			c.to = append(c.to, to...)
			continue
		}
		r, err := parseRange(part)
		if err != nil {
			return c, err
		}
		if (r.last-r.first)/r.stride >= uint64(mostCopies-len(c.values)) {
			return c, fmt.Errorf("that is more than %d values", mostCopies)
		}
		for i := range (r.last-r.first)/r.stride + 1 {
			c.values = append(c.values, r.first+i*r.stride)
		}
	}
	switch {
	case len(c.values) == 0:
		return c, errors.New("want FIELD=VALUES, such as engine=0-63")
	case len(slices.Compact(slices.Sorted(slices.Values(c.values)))) < len(c.values):
		return c, errors.New("a value is named twice")
	case len(c.to) > 0 && len(c.values)%len(c.to) != 0:
		return c, fmt.Errorf("%d values cannot be shared evenly among %d destinations (ADDR+15 is 16 of them)", len(c.values), len(c.to))
	}
	return c, nil
}

// Redirects reports whether the copies get destinations of their own.
func (c Clone) Redirects() bool { return len(c.to) > 0 }

// valuesPerDestination is for a clone that redirects.
func (c *Clone) valuesPerDestination() int { return len(c.values) / len(c.to) }

// CheckClones refuses clones that do not go together.
func CheckClones(clones []Clone) error {
	copies := 1
	for i, c := range clones {
		copies *= len(c.values)
		switch {
		case i == mostClones:
			return fmt.Errorf("at most %d fields can be cloned", mostClones)
		case copies > mostCopies:
			return fmt.Errorf("that makes more than %d copies of each packet", mostCopies)
		case slices.ContainsFunc(clones[:i], func(other Clone) bool { return other.field.Name == c.field.Name }):
			return fmt.Errorf("%s is cloned twice: give all its values in one list", c.field.Name)
		case c.Redirects() && slices.ContainsFunc(clones[:i], Clone.Redirects):
			return errors.New("only one field can have to=")
		}
	}
	return nil
}
