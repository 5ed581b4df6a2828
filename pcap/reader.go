package pcap

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/udpreplay/udpreplay/internal/endpoint"
)

const (
	// contextInterval is the number of records between looks at the context.
	contextInterval = 64
	// maxLinkNames bounds File.Links.
	maxLinkNames = 16
)

// errLimit ends a Read that has delivered all that was asked for.
var errLimit = errors.New("the limit is reached")

// A reader is one pass over a capture. Records go from a container
// (classic.go, pcapng.go) through record and deliver to yield.
type reader struct {
	cursor
	buffer       buffer
	ctx          context.Context
	options      Options
	filter       endpoint.Filter
	yield        func(*Datagram) error
	severalFiles bool

	datagram  Datagram
	packet    ipPacket
	fragments reassembler // lasts from file to file: a rotation can part fragments
	delivered uint64

	file         *File // the last of files
	files        []File
	warnings     []string
	skipped      [reasonCount]uint64
	unknownLinks map[linkType]uint64
}

func newReader(ctx context.Context, options Options, yield func(*Datagram) error) *reader {
	r := &reader{ctx: ctx, options: options, filter: newFilter(options.Match), yield: yield, unknownLinks: map[linkType]uint64{}}
	r.fragments.lose = r.lose
	return r
}

func (r *reader) begin(name string) {
	r.files = append(r.files, File{Name: name})
	r.file = &r.files[len(r.files)-1]
}

func (r *reader) declareLink(link linkType) {
	if name := link.String(); len(r.file.Links) < maxLinkNames && !slices.Contains(r.file.Links, name) {
		r.file.Links = append(r.file.Links, name)
	}
}

// warnf adds a warning that begins with the file's name.
func (r *reader) warnf(format string, args ...any) {
	r.warnings = append(r.warnings, r.file.Name+" "+fmt.Sprintf(format, args...))
}

// record takes one captured frame, whose time is in r.datagram. snapped says
// that the frame was longer on the wire.
func (r *reader) record(link linkType, frame []byte, snapped bool) error {
	if r.file.Records%contextInterval == 0 {
		if err := r.ctx.Err(); err != nil {
			return err
		}
	}
	r.file.Records++
	if link == linkEthernet && decodePlain(frame, &r.datagram) {
		return r.deliver(1)
	}
	if packets := r.decode(link, frame, snapped); packets > 0 {
		return r.deliver(packets)
	}
	return nil
}

// decode is the general path. It fills r.datagram and returns the number of
// packets that this came in, or 0 if the frame was skipped or held.
func (r *reader) decode(link linkType, frame []byte, snapped bool) (packets uint64) {
	short := malformed
	if snapped {
		short = cutBySnaplen
	}
	p := &r.packet
	*p, packets = ipPacket{}, 1
	data, why := unwrap(link, frame)
	if why == accepted {
		why = p.decode(data)
	}
	if why == accepted && p.isFragment() {
		if packets = r.fragments.add(p, r.datagram.Time, short); packets == 0 {
			return 0
		}
		if why, short = p.skipExtensions(), malformed; p.isFragment() {
			why = malformed
		}
	}
	if why == accepted {
		why = p.decodeUDP(&r.datagram)
	}
	switch why {
	case accepted:
		return packets
	case unknownLink:
		r.unknownLinks[link]++
	case tooShort:
		r.lose(p, short, packets)
	default:
		r.lose(p, why, packets)
	}
	return 0
}

// lose counts packets that cannot be delivered. They are no loss if what is
// known of them shows that they were not asked for.
func (r *reader) lose(p *ipPacket, why reason, packets uint64) {
	if why != notUDP && p.src.IsValid() && !r.filter.Passes(p.endpoints()) {
		why = notMatched
	}
	r.skipped[why] += packets
}

// deliver applies the options to r.datagram, which came in that many packets.
func (r *reader) deliver(packets uint64) error {
	d := &r.datagram
	if len(r.filter) > 0 && !r.filter.Passes(d.Src, d.Dst, true) {
		r.skipped[notMatched] += packets
		return nil
	}
	if r.options.Split == nil || len(d.Payload) == 0 {
		return r.emit()
	}
	for rest := *d; ; {
		size := r.options.Split(rest.Payload)
		if size < 1 || size > len(rest.Payload) {
			size = len(rest.Payload)
		}
		*d = rest // yield may have changed it
		d.Payload, rest.Payload = rest.Payload[:size:size], rest.Payload[size:]
		if err := r.emit(); err != nil || len(rest.Payload) == 0 {
			return err
		}
	}
}

func (r *reader) emit() error {
	if r.skipped[beforeSkip] < r.options.Skip {
		r.skipped[beforeSkip]++
		return nil
	}
	if err := r.yield(&r.datagram); err != nil {
		return err
	}
	if r.delivered++; r.delivered == r.options.Limit {
		return errLimit
	}
	return nil
}
