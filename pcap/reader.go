package pcap

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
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
// (classic.go, pcapng.go, erf.go, snoop.go) through record and deliver to yield.
// All but the plainest frames go through takeFrame (decode.go) on the way.
type reader struct {
	cursor
	buffer       buffer
	ctx          context.Context
	options      Options
	filter       endpoint.Filter
	yield        func(*Datagram) error
	severalFiles bool

	// divert, if set, gets the frames in place of takeFrame.
	divert func(link linkType, frame []byte, snapped bool) error
	direct bool // plain frames need none of takeFrame's steps

	datagram  Datagram
	port      uint64    // the interface of the record
	now       time.Time // of the latest record with a time that takeFrame got
	fileStart time.Time // of the file's first record
	packet    ipPacket
	// fragments has one for each depth of tunnels. They last from file to file: a rotation can part fragments.
	fragments   [maxTunnels + 1]reassembler
	window      window
	copies      copyFinder
	seeksCopies bool
	frames      uint64 // that takeFrame got
	padding     []byte
	delivered   uint64

	file              *File // the last of files
	files             []File
	warnings, notices []string
	padded            uint64
	unopened          map[string]uint64 // datagrams that are tunnels, by name
	skipped           [reasonCount]uint64
	unknownLinks      map[linkType]uint64
}

func newReader(ctx context.Context, options Options, yield func(*Datagram) error) *reader {
	r := &reader{ctx: ctx, options: options, filter: newFilter(options.Match), yield: yield, unknownLinks: map[linkType]uint64{}}
	r.unopened, r.copies.seed, r.seeksCopies = map[string]uint64{}, maphash.MakeSeed(), true
	r.window.applies = options.From.isSet() || options.Until.isSet()
	lose := r.lose
	for i := range r.fragments {
		r.fragments[i].lose, r.fragments[i].pad = lose, options.Pad
	}
	return r
}

func (r *reader) begin(name string) {
	r.files = append(r.files, File{Name: name})
	r.file, r.direct, r.port, r.fileStart = &r.files[len(r.files)-1], false, 0, time.Time{}
}

func (r *reader) dropFragments() {
	for i := range r.fragments {
		r.fragments[i].dropAll()
	}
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
	if r.direct && link == linkEthernet && decodePlain(frame, &r.datagram) {
		if d := &r.datagram; len(r.filter) > 0 && !r.filter.Passes(d.Src, d.Dst, true) {
			r.skipped[notMatched]++
			return nil
		}
		return r.deliver()
	}
	if r.divert != nil {
		return r.divert(link, frame, snapped)
	} else if r.file.Records == 1 {
		r.fileStart = r.datagram.Time
	}
	err := r.takeFrame(link, frame, snapped)
	r.direct = !r.seeksCopies && !r.window.applies
	return err
}

// deliver applies Split, Skip and Limit to r.datagram.
func (r *reader) deliver() error {
	d := &r.datagram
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
