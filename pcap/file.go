package pcap

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

// maxRecord is the longest record or block. A longer one is damage.
const maxRecord = 16 << 20

var errShrank = errors.New("the file shrank while it was read")

// The ways in which a file can end early. Other errors come from the caller.
type (
	// An inputError says that the file could not be read, or is no capture.
	inputError struct{ error }
	// A cutOff says that the file stops too early.
	cutOff struct {
		offset   int64 // of the first byte that was of no use
		where    string
		inPacket bool
	}
	// A damage says that the file goes on, but cannot be followed.
	damage struct {
		offset int64 // of the record or block
		cause  string
	}
)

func (e inputError) Unwrap() error { return e.error }
func (c *cutOff) Error() string    { return c.where }
func (d *damage) Error() string    { return d.cause }

func damagef(offset int64, format string, args ...any) error {
	return &damage{offset, fmt.Sprintf(format, args...)}
}

// read gives each record of the input to the sink.
func (r *fileReader) read(sink recordSink) error {
	r.sink = sink
	file, err := r.input.open(r.ctx)
	if err != nil {
		return fmt.Errorf("open %s: %w", r.file.Name, err)
	}
	defer file.close()
	err = r.readStream(file, func(stream io.Reader) error {
		window := &mapping{file: file}
		defer window.release()
		r.cursor = cursor{supply: window}
		if file.isPipe || r.unmapped || !r.need(1) { // some file systems cannot map
			return r.readBuffered(stream)
		}
		return window.guard(r.readContainer)
	})
	// The rest of a shortened file's last page reads as zeros, without a fault.
	if file.shrank() {
		err = inputError{errShrank}
	}
	return r.conclude(err)
}

// readStream reads a compressed stream itself, and hands any other to readPlain.
func (r *fileReader) readStream(stream io.Reader, readPlain func(io.Reader) error) error {
	source := &watchedReader{Reader: stream}
	buffered := bufio.NewReaderSize(source, 64<<10)
	codec := findCodec(buffered)
	if codec == nil || r.beginsWithFrames(buffered) {
		return readPlain(buffered)
	}
	r.file.Compression = codec.name
	return r.readBuffered(&decompressor{codec: codec, source: source, compressed: buffered})
}

// beginsWithFrames is for a file whose first bytes are a codec's, as those of a counter can be.
func (r *fileReader) beginsWithFrames(buffered *bufio.Reader) bool {
	if r.raw.newFramer == nil || r.raw.identify == nil {
		return false
	}
	start, _ := buffered.Peek(buffered.Size()) // an error is met again when the file is read
	return r.raw.identify(start) != ""
}

func (r *fileReader) readBuffered(stream io.Reader) error {
	r.buffer.stream = stream
	r.cursor = cursor{supply: r.buffer}
	return r.readContainer()
}

func (r *fileReader) readContainer() error {
	if !r.need(4) && (len(r.rest) == 0 || r.raw.newFramer == nil) {
		return r.endedInHeader()
	}
	if len(r.rest) < 4 {
		return r.readRaw()
	}
	_, _, isPcap := dialectOf(r.rest)
	switch {
	case isPcap:
		return r.readPcap()
	case be.Uint32(r.rest) == sectionBlock:
		return r.readPcapng()
	case r.need(len(snoopMagic)) && string(r.rest[:len(snoopMagic)]) == snoopMagic:
		return r.readSnoop()
	}
	foreign := r.findForeignFormat()
	likeERF := foreign == nil && r.beginsLikeERF()
	switch {
	case r.ctx.Err() != nil:
		return r.ctx.Err()
	case foreign != nil && r.identified() == "":
		return inputError{foreign}
	case likeERF && r.identified() == "":
		return r.readERF()
	case r.raw.newFramer != nil:
		return r.readRaw()
	}
	return r.refuse(errNoCapture)
}

// ended explains why need failed. It returns nil at a clean end.
func (r *fileReader) ended(where string, inPacket bool) error {
	switch {
	case errors.As(r.err, new(corruption)):
		return &damage{r.offset(), r.err.Error()}
	case !errors.Is(r.err, io.EOF) && !errors.Is(r.err, errStreamCut):
		return inputError{r.err}
	case len(r.rest) > 0:
		return &cutOff{r.offset(), where, inPacket && !allZero(r.rest)}
	case errors.Is(r.err, errStreamCut):
		return &cutOff{r.offset(), "where its compressed data stops", false}
	}
	return nil
}

// endedInHeader refuses a file that stops before its first record could begin,
// unless it is one of several: a rotation that is killed leaves such a file.
func (r *fileReader) endedInHeader() error {
	err := r.ended("inside its header", false)
	_, isCut := errors.AsType[*cutOff](err)
	switch {
	case r.offset() > 0: // the header is that of a joined file
	case err == nil && r.severalFiles:
		r.warnf("is empty")
	case err == nil:
		return inputError{errEmpty}
	case isCut && !r.severalFiles && errors.Is(r.err, errStreamCut):
		return inputError{fmt.Errorf("its %s data is cut off before any record can be decompressed", r.file.Compression)}
	case isCut && !r.severalFiles:
		return inputError{fmt.Errorf("it is cut off inside its header, after %s", units.Count(len(r.rest), "byte"))}
	}
	return err
}

// conclude turns the way a file ended into a warning, or an error that names it.
func (r *fileReader) conclude(err error) error {
	position := func(offset int64) string {
		if r.file.Compression != "" {
			return fmt.Sprintf("byte offset %d of its decompressed data", offset)
		}
		return fmt.Sprintf("byte offset %d", offset)
	}
	records := units.Count(r.file.Records, "whole record")
	switch end := err.(type) { //nolint:errorlint // these are never wrapped
	case inputError:
		if stopped := r.ctx.Err(); stopped != nil && errors.Is(err, stopped) {
			return stopped
		}
		return fmt.Errorf("read %s: %w", r.file.Name, end.error)
	case *cutOff:
		r.warnf("is cut off at %s, %s, after %s", position(end.offset), end.where, records)
		if end.inPacket {
			r.tally.skipped[cutByEnd]++
		}
		return nil
	case *damage:
		if !r.salvage {
			return fmt.Errorf("%s is damaged at %s: %s; --salvage takes the %s before it",
				r.file.Name, position(end.offset), end.cause, records)
		}
		r.warnf("is damaged at %s: %s; everything after %s is left out", position(end.offset), end.cause, records)
		r.tally.skipped[lostToDamage]++
		return nil
	}
	return err
}
