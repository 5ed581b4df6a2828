// Package pcap reads the UDP datagrams of capture files, and counts every
// packet that it leaves out under its reason.
//
// It reads pcap, pcapng, ERF and snoop, plain or compressed with gzip, zstd, xz,
// lz4 or bzip2, from files, folders and pipes. It removes link headers and tags,
// opens tunnels, and reassembles IPv4 and IPv6 fragments. Its memory does not
// grow with the capture: a plain file is mapped a few MiB at a time, and
// payloads are lent straight from there.
package pcap

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Options choose among a capture's datagrams. The zero value takes each of them once.
// They apply in the order of Merge, Decap, Pad, From and Until, Match, Dedup, Split, Skip, Limit.
type Options struct {
	// Merge interleaves the inputs by time. The files of one folder always are.
	Merge bool
	// Decap opens the tunnels that are UDP themselves: VXLAN, Geneve and TZSP.
	// GRE, ERSPAN and IP in IP are always opened.
	Decap bool
	// Pad fills datagrams that the snaplen cut with zeros, to their true length.
	Pad bool
	// From and Until keep the datagrams at or after From, and before Until.
	From, Until TimeBound
	// A datagram can be captured at several points on its way, as on Linux's "any" interface.
	// Copies that the capture shows on another interface are left out, unless KeepCopies
	// is set. Dedup also leaves out those that are only likely to be copies.
	Dedup, KeepCopies bool
	// Match keeps a datagram if one of the matches of each side holds. A side
	// that has no matches always holds. A negated match leaves out what fits it.
	Match []Match
	// Skip leaves out this many datagrams, and Limit ends the reading after
	// that many have been delivered. A Limit of 0 is none.
	Skip, Limit uint64
	// Salvage makes damage end its file with a warning, not the reading with an error.
	// It does the same for a capture in a folder that cannot be read.
	Salvage bool
	// Split cuts apart datagrams that offload merged. It returns the length of
	// the first one in payload, and is then called with the rest. A result
	// below 1 or beyond the payload takes it whole.
	Split func(payload []byte) int
	// SegmentSize is used if Split is nil. For a payload that offload has merged beyond doubt, it returns
	// the size of each datagram but the last, and otherwise 0. Until it has found one, it is asked
	// only about the first few payloads of each length, and a sample of the rest.
	SegmentSize func(payload []byte) int
	// NewFramer, if set, reads each file that is no capture as a raw recording. Its datagrams go from
	// 127.0.0.1:40000 to 127.0.0.1:8888. If their times are no dates, the Framer makes them begin
	// at start, or gives none if that is the zero Time.
	NewFramer func(start time.Time) Framer
	// Identify, if set, names the frames with which a file begins beyond doubt, or returns "". That is
	// for an error's advice, and for a recording whose first bytes look like another kind of file.
	Identify func(start []byte) string
}

// A Capture is a list of inputs that are read one after another, as if they
// were one. It holds nothing open between calls of Read.
type Capture struct {
	options Options
	inputs  []input
	used    atomic.Bool

	mutex    sync.Mutex
	playlist *playlist // made by the first Read
}

// Open checks that each path exists. The path "-" is standard input. The captures
// in a folder are read in time order, and so are files that are named as one
// rotation, such as c.pcap, c.pcap1 and c.pcap10.
func Open(options Options, paths ...string) (*Capture, error) {
	if len(paths) == 0 {
		return nil, errors.New("no capture was named")
	}
	options.Match = slices.Clone(options.Match)
	capture := &Capture{options: options}
	for _, path := range paths {
		in, err := findInput(path)
		if err != nil {
			return nil, fmt.Errorf("open %s: %w", in.name(), err)
		}
		if in.isPipe && slices.ContainsFunc(capture.inputs, func(other input) bool { return other.path == path }) {
			return nil, fmt.Errorf("open %s: it is named twice, and a pipe can be read only once", in.name())
		}
		capture.inputs = append(capture.inputs, in)
	}
	return capture, nil
}

// ReadsOnce reports whether some input is a pipe, so that a second Read fails.
func (c *Capture) ReadsOnce() bool {
	return slices.ContainsFunc(c.inputs, func(in input) bool { return in.isPipe })
}

// Read calls yield with each datagram, from the start of the capture. The
// Datagram and its payload are valid only during that call, and only on the
// calling goroutine is a file that shrinks under them an error and no crash.
//
// Read stops at the first error of yield or ctx, and returns it as it is. The
// Report is valid with any error. A file that is cut off at its end gives a
// warning, and a capture without datagrams is no error.
func (c *Capture) Read(ctx context.Context, yield func(*Datagram) error) (Report, error) {
	if c.used.Swap(true) && c.ReadsOnce() {
		return Report{}, errors.New("read the capture again: a pipe can be read only once; save it to a file")
	}
	list, err := c.arrange(ctx)
	if err != nil {
		return Report{}, err
	}
	r := newReading(ctx, c.options, list, yield)
	err = r.read()
	if errors.Is(err, errLimit) {
		err = nil
	}
	return r.report(), err
}

// arrange settles the order once, so that every Read gives the same datagrams.
func (c *Capture) arrange(ctx context.Context) (_ *playlist, err error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.playlist == nil {
		c.playlist, err = newPlaylist(ctx, c.inputs, &c.options)
	}
	return c.playlist, err
}
