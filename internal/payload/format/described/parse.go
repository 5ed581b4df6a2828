// Package described plays and checks any format whose header a TOML description gives. The
// language is in docs/reference/descriptions.md.
package described

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

const (
	version                       = 1
	longestText                   = 64 << 10
	mostLayouts, mostRepeats      = 16, 1024
	secondsPerDay, secondsPerYear = 86400, 365 * 86400
)

// A Description is a format without a rule's options.
type Description struct {
	Hooks
	name string
	// Packets of the uncounted layouts have only a time, which follows that of the others.
	layouts, uncounted []*layout
	// These are the names of two options. Without timeOption, if there is one, the time stays.
	framesOption, timeOption string
	example                  example
}

// Hooks are what a built-in format works out from several fields. Any may be nil. A frame begins at its own header.
type Hooks struct {
	Frames  func(frame []byte) uint64 // in a period, or 0
	Samples func(frame []byte) float64
	Follow  map[string]func(frame []byte, change uint64) // by the name of an identity
	Follows func(previous, next []byte) bool             // for frames
}

// Parse reads a description. Its errors name the line.
func Parse(file io.Reader) (*Description, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), longestText+1))
	if err != nil {
		return nil, err
	} else if len(text) > longestText {
		return nil, fmt.Errorf("a description has at most %d KiB", longestText>>10)
	}
	root, err := parseDocument(text)
	if err != nil {
		return nil, err
	}
	stated := root.need("version")
	stated.require(stated.number(1, math.MaxInt32) == version, "this udpreplay reads only version %d", version)
	layoutKeys := []string{"header", "length", "constant", "identity", "counter", "time", "serial", "checksum", "shift", "counted"}
	root.allow(append([]string{"version", "name", "frames_option", "time_option", "gen", "layout"}, layoutKeys...)...)
	d := &Description{
		name:         root.need("name").word(plainName, "1 to 40 printable characters"),
		timeOption:   root.get("time_option").name(),
		framesOption: cmp.Or(root.get("frames_option").name(), "fps"),
	}
	variants := root.get("layout").items()
	if variants == nil {
		variants = []*node{{key: root.key, line: 1, mistake: root.mistake}}
	}
	root.require(len(variants) <= mostLayouts, "it may have %d layouts", mostLayouts)
	for _, variant := range variants[:min(len(variants), mostLayouts)] {
		variant.allow(layoutKeys...)
		n := root.overlaid(variant, 1)
		l := parseLayout(n)
		if *root.mistake != nil { // so the layout may lack any part
			return nil, *root.mistake
		}
		if counted := n.get("counted"); counted != nil && !counted.isTrue() {
			n.require(l.count == l.time && !l.count.framed, "an uncounted layout has a time in ticks, and no counter")
			d.uncounted = append(d.uncounted, l)
			continue
		}
		d.layouts = append(d.layouts, l)
		n.require(l.numbering() == d.layouts[0].numbering(), "it must count as the first layout does, with the same identities")
	}
	root.require(len(d.layouts) > 0, "no layout is counted")
	root.require(len(d.uncounted) == 0 || len(d.layouts) == 0 || d.layouts[0].time != nil, "uncounted layouts need others with a time")
	d.example = parseExample(root.get("gen"))
	return d, *root.mistake
}

// numbering sums up what the layouts of a format must share.
func (l *layout) numbering() string {
	text := fmt.Sprint(l.count.framed, l.frameBits(), l.countWrap(), l.jitters, l.step, l.time == nil, l.time == l.count)
	for _, id := range l.identities {
		text += fmt.Sprint(id.name, id.word, id.place, id.mask)
	}
	return text
}

var (
	plainName = regexp.MustCompile(`^[\pL\pM\pN\pP\pS\p{Zs}]{1,40}$`) // nothing that controls a terminal
	plainWord = regexp.MustCompile(`^[A-Za-z]\w{0,39}$`)
)

func (n *node) word(syntax *regexp.Regexp, wanted string) string {
	if n != nil {
		n.require(syntax.MatchString(n.text), "want %s, not %q", wanted, n.text)
	}
	return n.String()
}

func (n *node) name() string { return n.word(plainWord, "a name of letters, digits and _") }

// A builder makes one layout.
type builder struct {
	layout
	size       int           // if it is fixed
	reachBack  int           // of the windows, from the end
	ahead, aft int           // the bytes that fields take at each end
	headerEnd  int           // of the fields that count from the start
	owners     map[int]owner // by bit
}

type owner struct {
	key   string
	moves bool
}

func parseLayout(n *node) *layout {
	b := &builder{owners: map[int]owner{}}
	b.serial = b.field(n.get("serial"), true) // it lies before the shift
	b.shift = n.get("shift").size(0)
	if length := n.get("length"); length != nil {
		b.length, b.anyLength = b.stated(length, "exact"), length.get("exact") != nil && !length.get("exact").isTrue()
		length.require(b.length.Offset >= 0, "it cannot count from the end")
		if !b.length.exists() {
			b.size = b.shift + int(b.length.plus)
		}
	}
	b.header = b.stated(n.get("header"))
	for _, entry := range n.get("constant").table() {
		b.parseConstant(entry)
	}
	b.parseIdentities(n.get("identity").table())
	if section := n.get("time"); section != nil {
		b.time = b.parseTime(section)
	}
	if b.count = b.time; n.get("counter") != nil || b.time == nil {
		n.require(n.get("counter") != nil, "it needs a [time] or a [counter]")
		n.require(b.time == nil || !b.time.framed && !b.jitters && b.step == 0, "beside a counter, a time has no frame, jitter or step")
		b.count = b.parseCounter(n.need("counter"))
	}
	switch d := b.count; {
	case d.framed && d.hasSeconds():
		b.countBits = min(d.ticks.bits()+d.secondsBits(), 64)
	case d.hasSeconds() || d.ticks.wrap != 0:
		b.countBits = 64
	default:
		b.countBits = d.ticks.bits()
	}
	if section := n.get("checksum"); section != nil {
		b.parseChecksum(section)
	}
	if !b.header.isKnown() {
		b.header.plus = uint64(max(b.headerEnd-b.shift, 0))
	}
	if d := b.count; d.framed && d.hasSeconds() && d.isPlain() {
		b.plainSeconds = d.digits[0].field
	}
	b.checksLength = b.length.isKnown() && !b.anyLength
	b.longestHeader = slices.Max(append(b.header.values, b.header.plus+min(b.header.mask, 1<<32)*b.header.times))
	b.least = max(b.ahead+b.aft, b.size, window, b.reachBack)
	if !b.header.exists() {
		b.least = max(b.least, b.shift+int(b.header.plus))
	}
	n.require(b.least <= cmp.Or(b.size, stream.MaxPayload), "its header and fields need %d bytes, which is more than its length", b.least)
	return &b.layout
}

// field reads "u32le@4:0-23", or a table with that as its at, and perhaps those other keys.
func (b *builder) field(n *node, moves bool, keys ...string) field {
	if n == nil {
		return field{}
	}
	at := n
	if len(n.children) > 0 {
		n.allow(append([]string{"at"}, keys...)...)
		at = n.need("at")
	}
	place, err := stream.ParseField(at.text, true)
	if err != nil {
		at.require(false, "%v", err)
		place = stream.Field{Width: 1}
	}
	place.Offset = b.offset(at, place.Offset, place.Width)
	f := newField(place)
	b.reachBack = max(b.reachBack, -f.at)
	if f.bcd = n.get("bcd").isTrue(); f.bcd && moves {
		f.wrap = rebase(f.mask+1, 16, 10)
		n.require(f.bits()%4 == 0 && f.bits() < 64, "BCD has four bits for each digit, and up to 15 digits")
	}
	if wrap := n.get("wrap"); wrap != nil {
		f.wrap = wrap.number(2, cmp.Or(f.wrap, min(f.mask, 1<<60)+1))
	}
	for bit := range 64 {
		if place := 8*f.at + 63 - bit; f.own>>bit&1 != 0 {
			other, taken := b.owners[place]
			n.require(!taken || !moves && !other.moves, "it overlaps %q", other.key)
			b.owners[place] = owner{n.key, moves}
		}
	}
	return f
}

// offset shifts the place of so many bytes, and makes room for them.
func (b *builder) offset(n *node, offset, width int) int {
	switch {
	case offset >= 0:
		offset += b.shift
		b.headerEnd = max(b.headerEnd, offset+width)
	case b.size != 0:
		offset += b.size
		n.require(offset >= 0, "it lies before the start")
	default:
		b.aft = max(b.aft, -offset)
		return offset
	}
	n.require(b.size == 0 || offset+width <= b.size, "it lies beyond the length, %d", b.size)
	b.ahead = max(b.ahead, offset+width)
	return offset
}

func (b *builder) stated(n *node, keys ...string) (s stated) {
	if len(n.entries()) == 0 {
		return stated{plus: uint64(n.size(1))}
	}
	s.field = b.field(n, false, append(keys, "times", "plus", "values")...)
	s.times, s.plus = uint64(max(n.get("times").size(1), 1)), uint64(n.get("plus").size(0))
	for _, value := range n.get("values").items() {
		s.values = append(s.values, uint64(value.size(1)))
	}
	return s
}

func (b *builder) parseConstant(n *node) {
	c := constant{field: b.field(n, false, "is")}
	for _, value := range n.need("is").items() {
		first, last := *value, *value
		if from, to, isRange := strings.Cut(value.text, "-"); isRange && from != "" {
			first.text, last.text = from, to
		}
		least := first.number(0, c.mask)
		c.ranges = append(c.ranges, [2]uint64{least, last.number(least, c.mask)})
	}
	b.constants = append(b.constants, c.prepared())
}

// reserved are the words that --match, --clone and --fault have for themselves.
var reserved = strings.Fields("src dst to at for every share silence drop duplicate reorder delay jitter corrupt clock")

func (b *builder) parseIdentities(entries []*node) {
	room := [4]uint8{64, shiftPlace, 64, 16}
	var used [4]uint8
	for _, n := range entries {
		id := identity{field: b.field(n, false, "kind"), name: n.key, kind: n.get("kind").String()}
		n.require(plainWord.MatchString(n.key) && !slices.Contains(reserved, n.key),
			"want a name of letters, digits and _, and none of %s", strings.Join(reserved, ", "))
		switch id.kind {
		case "clock":
			id.word = clockWord
		case "group":
			id.word = groupWord
		default:
			n.require(id.kind == "" || id.kind == "host", "its kind is host, group or clock")
			if used[0]+id.bits() > room[0] {
				id.word = 1
			}
		}
		for _, other := range b.identities {
			n.require(!id.overlaps(&other.field), "it overlaps %q", other.name)
		}
		id.place = used[id.word]
		n.require(id.place+id.bits() <= room[id.word], "there is no room: identities have 64 + 48 bits, a clock 64 and a group 16")
		used[id.word] = min(id.place+id.bits(), room[id.word])
		b.identities = append(b.identities, id)
	}
}

func (b *builder) parseChecksum(n *node) {
	c := &crc{at: b.field(n, true, "from", "to", "over", "polynomial", "initial", "final", "reflected", "optional")}
	c.initial, c.final = n.get("initial").number(0, c.at.mask), n.get("final").number(0, c.at.mask)
	c.reflected, c.optional, c.isSum = n.get("reflected").isTrue(), n.get("optional").isTrue(), n.get("polynomial") == nil
	if n.require(c.at.bits() >= 8, "it has at least 8 bits"); c.at.bits() >= 8 && !c.isSum {
		c.setPolynomial(n.get("polynomial").number(1, c.at.mask))
	}
	offset := func(n *node) int {
		distance := *n
		text, fromEnd := strings.CutPrefix(n.text, "-")
		if distance.text = text; fromEnd {
			return b.offset(n, -distance.size(1), 0)
		}
		return b.offset(n, distance.size(0), 0)
	}
	for _, at := range n.get("over").items() {
		place := b.offset(at, at.size(0), 1)
		at.require(!slices.Contains(c.order, place) && len(c.order) < 64, "want up to 64 different offsets")
		c.order = append(c.order, place)
	}
	if c.order == nil {
		if c.from = offset(n.need("from")); n.get("to") != nil {
			c.to = offset(n.get("to"))
		}
	}
	at := c.at.in(stream.MaxPayload)
	from, to := c.rangeIn(stream.MaxPayload)
	coversItself := c.order == nil && from < at.End() && at.Offset < to ||
		slices.ContainsFunc(c.order, func(place int) bool { return at.Offset <= place && place < at.End() })
	n.require(!coversItself && from < to, "it must cover some bytes, and not its own; to is the offset after the last")
	b.crc = c
}
