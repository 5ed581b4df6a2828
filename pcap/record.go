package pcap

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	// contextInterval is the number of records between looks at the context.
	contextInterval = 64
	// maxLinkNames bounds File.Links.
	maxLinkNames = 16
)

// A record is one captured frame. The frame is valid until its file is read further.
type record struct {
	at      time.Time // zero if the file does not say
	frame   []byte
	link    linkType
	snapped bool // the frame was longer on the wire
	isRaw   bool // the frame is a datagram's payload, and has no link

	file           uint32 // its place in the playlist
	follows        bool   // it is read beside another file
	port           uint32 // its interface, as pcapng numbers them
	manyInterfaces bool   // the file can tell of several
}

// A recordSink takes records. Calling it costs less than calling a method value.
type recordSink interface{ take(*record) error }

type sinkFunc func(*record) error

func (f sinkFunc) take(r *record) error { return f(r) }

// A fileReader walks through the container of one input (classic.go, pcapng.go, erf.go,
// snoop.go or raw.go), and gives each record to its sink.
type fileReader struct {
	cursor
	ctx   context.Context
	input input
	file  *File
	tally *tally
	sink  recordSink
	raw   *rawFiles
	// buffer holds a part of the input, unless that is mapped.
	buffer *buffer

	salvage      bool
	severalFiles bool // others are read with it
	// unmapped is for records that are used on another goroutine, which a mapping's guard does not cover.
	unmapped bool

	record record    // the latest
	start  time.Time // of the first
}

func newFileReader(ctx context.Context, in input, tally *tally) *fileReader {
	return &fileReader{ctx: ctx, input: in, file: &File{Name: in.name()}, tally: tally, buffer: new(buffer), raw: new(rawFiles)}
}

func (r *fileReader) declareLink(link linkType) {
	if name := link.String(); len(r.file.Links) < maxLinkNames && !slices.Contains(r.file.Links, name) {
		r.file.Links = append(r.file.Links, name)
	}
	r.record.manyInterfaces = r.record.manyInterfaces || link.namesInterfaces()
}

// warnf adds a warning that begins with the file's name.
func (r *fileReader) warnf(format string, args ...any) {
	r.tally.warnf("%s %s", r.file.Name, fmt.Sprintf(format, args...))
}

// emit counts r.record, and passes it on.
func (r *fileReader) emit() error {
	if r.file.Records%contextInterval == 0 {
		if err := r.ctx.Err(); err != nil {
			return err
		}
		if r.file.Records == 0 {
			r.start = r.record.at
		}
	}
	r.file.Records++
	return r.sink.take(&r.record)
}
