package pcap

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"
)

// A Framer cuts one raw recording, which is frames laid end to end, into datagrams.
type Framer interface {
	// Next gives the length and time of the datagram with which data begins, and is then called with what
	// follows that. A length of 0 asks for more data or, at the end of the file, says that the rest is
	// no whole datagram. An error says that the framing is lost at the start of data.
	Next(data []byte, atEnd bool) (length int, at time.Time, err error)
	// Format names the frames. It is empty if they are cut without a look at what they hold.
	Format() string
	// Remark is empty, or tells of the file in words that follow its name.
	Remark() string
}

const (
	rawFormat = "raw"
	// identifySize is how much of a file's start Options.Identify is given.
	identifySize = 256 << 10
)

// A raw recording holds no addresses, so its datagrams get these.
var rawSource, rawDestination = netip.MustParseAddrPort("127.0.0.1:40000"), netip.MustParseAddrPort("127.0.0.1:8888")

// rawFiles is what the raw recordings of one reading share.
type rawFiles struct {
	newFramer func(start time.Time) Framer
	identify  func(start []byte) string
	next      time.Time // when the one that was read last would have had another datagram
}

func newRawFiles(options *Options, start time.Time) *rawFiles {
	return &rawFiles{newFramer: options.NewFramer, identify: options.Identify, next: start}
}

// An unsplit error is for a file that is no capture, and was not read as the frames that it holds.
type unsplit struct{ split string }

func (u unsplit) Error() string {
	return "it is not a capture, but seems to be a raw recording: give --split " + u.split
}
func (unsplit) Unwrap() error { return errNoCapture }

// A notFrames error is for a file that does not begin with a frame.
type notFrames struct{ format string }

func (n notFrames) Error() string {
	return "it is not a capture, and does not begin with a whole " + n.format + " frame"
}
func (notFrames) Unwrap() error { return errNoCapture }

// identified gives the value of --split for the file at the cursor, or "".
func (r *fileReader) identified() string {
	if r.raw.identify == nil {
		return ""
	}
	if !r.input.isPipe { // a live capture must not wait
		r.need(identifySize)
	}
	return r.raw.identify(r.rest[:min(len(r.rest), identifySize)])
}

// refuse gives the error for a file that is no capture, with the value of --split if its frames are known.
func (r *fileReader) refuse(otherwise error) error {
	if r.raw.identify != nil {
		r.need(identifySize)
	}
	if split := r.identified(); split != "" {
		r.file.Format = rawFormat
		return inputError{unsplit{split}}
	}
	return inputError{otherwise}
}

func (r *fileReader) readRaw() error {
	framer := r.raw.newFramer(r.raw.next)
	r.file.Format, r.record.isRaw = rawFormat, true
	if format := framer.Format(); format != "" {
		r.file.Format += " " + format
	}
	defer r.finishRaw(framer)
	for {
		length, at, err := framer.Next(r.rest, r.err != nil)
		switch {
		case length > 0:
			r.record.frame, r.rest, r.record.at = r.rest[:length:length], r.rest[length:], at
			if err := r.emit(); err != nil {
				return err
			}
		case err == nil && r.err == nil && r.input.isPipe: // a live recording must not wait for more than it needs
			r.need(len(r.rest) + 1)
		case err == nil && r.err == nil:
			r.need(2*len(r.rest) + 1)
		case err == nil || r.err != nil && !errors.Is(r.err, io.EOF) && len(r.rest) < maxIPLength:
			return r.endedRaw()
		case r.file.Records == 0:
			r.file.Format = ""
			return r.refuse(notFrames{framer.Format()})
		default:
			return r.zerosOr(0, false, err.Error())
		}
	}
}

// endedRaw is like ended, but a part of a frame is counted even if it is all zeros.
func (r *fileReader) endedRaw() error {
	err := r.ended(fmt.Sprintf("%d bytes into a frame", len(r.rest)), true)
	if cut, isCut := errors.AsType[*cutOff](err); isCut {
		cut.inPacket = len(r.rest) > 0
	}
	return err
}

func (r *fileReader) finishRaw(framer Framer) {
	if remark := framer.Remark(); remark != "" {
		r.warnf("%s", remark)
	}
	if last := r.record.at; !last.IsZero() && !r.start.IsZero() && !r.raw.next.IsZero() {
		r.raw.next = last.Add(last.Sub(r.start) / time.Duration(max(r.file.Records-1, 1)))
	}
}

// takeRaw is for a datagram that a Framer has cut. It is never a copy, and never merged.
func (c *decoder) takeRaw(r *record) error {
	d, s := &c.datagram, &c.selector
	d.Time, d.Src, d.Dst, d.Payload = r.at, rawSource, rawDestination, r.frame
	if s.window.applies || len(s.filter) > 0 {
		if !r.at.IsZero() {
			c.now = r.at
			s.window.observe(r.at)
		}
		if why := s.excludes(d, c.now); why != accepted {
			c.tally.skipped[why]++
			return nil
		}
	}
	return c.outlet.emit(d)
}
