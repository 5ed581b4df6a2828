package format

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/payload/raw"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

// SplitNames lists the formats that ParseSplit takes by name.
func SplitNames() (names []string) {
	for _, rule := range All() {
		if raw.CanCut(rule.Format) {
			names = append(names, rule.Text)
		}
	}
	return names
}

// IdentifyFrames gives the value of --split for a file that begins so, or "".
func IdentifyFrames(start []byte) string { return raw.Identify(All(), start) }

// A Split says how to cut merged records and raw recordings: by a rule, or else by a size.
type Split struct {
	raw.Haste
	Rule stream.Rule
	size int
	// others are the rules that were given for the same stream.
	others []stream.Rule
}

// ParseSplit reads a rule, or a size in bytes. The rule takes the options that it lacks
// from the first of the others that names its format.
func ParseSplit(text string, others ...stream.Rule) (s Split, err error) {
	s.others = others
	var size uint64
	if stream.Positive(&size, stream.MaxPayload)(text) == nil {
		s.size = int(size)
		return s, nil
	}
	name, own, _ := strings.Cut(text, ":")
	if i := slices.IndexFunc(others, func(r stream.Rule) bool { return strings.HasPrefix(r.Text, name+":") }); i >= 0 {
		text = strings.TrimSuffix(others[i].Text+","+own, ",") // the later of two options holds
	}
	s.Rule, err = ParseRule(text)
	switch {
	case err != nil && (slices.Contains(Names(), name) || strings.Contains(name, "=")):
		return s, err
	case err != nil:
		return s, fmt.Errorf("want %s, file=DESCRIPTION or a size from 1 to %d bytes", strings.Join(SplitNames(), ", "), stream.MaxPayload)
	case !raw.CanCut(s.Rule.Format):
		return s, errors.New("that rule does not show where a frame ends: give the size")
	}
	return s, nil
}

// Apply makes a reader cut so.
func (s Split) Apply(options *pcap.Options) {
	options.SegmentSize = nil
	if s.size == 0 {
		options.Split, options.NewFramer = raw.FirstLength(s.Rule.Format), raw.ByFormat(s.Rule.Format, s.Haste)
		options.Identify = func(start []byte) string { return raw.Identify(append([]stream.Rule{s.Rule}, All()...), start) }
		return
	}
	var formats []stream.Format
	for _, rule := range s.others {
		formats = append(formats, rule.Format)
	}
	for _, rule := range All() {
		if traits := rule.Format.Traits(); traits.HasMagic || traits.Follows != nil {
			formats = append(formats, rule.Format)
		}
	}
	options.Split = func(payload []byte) int { return min(len(payload), s.size) }
	options.NewFramer, options.Identify = raw.BySize(s.size, formats, s.Haste), IdentifyFrames
}
