package pcap

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

// overlapAllowed is how far a file may begin before the last one ended: a capture
// from several receive queues is not quite in order.
const overlapAllowed = 100 * time.Microsecond

// errLimit ends a Read that has delivered all that was asked for.
var errLimit = errors.New("the limit is reached")

// A reading is one pass over a capture. A fileReader finds the records of each file, and a merger
// puts those of simultaneous files in order. The decoder finds their datagrams, its selector chooses
// among those, and its outlet hands them to the caller. What any of them leaves out goes in the tally.
type reading struct {
	ctx     context.Context
	options Options
	list    *playlist
	tally   tally
	decoder *decoder
	raw     *rawFiles
	buffer  buffer        // lent to one file after another
	files   map[int]*File // those that were begun, by their place in the playlist
}

func newReading(ctx context.Context, options Options, list *playlist, yield func(*Datagram) error) *reading {
	r := &reading{ctx: ctx, options: options, list: list, files: map[int]*File{}}
	r.tally.warnings, r.tally.notices = slices.Clone(list.warnings), slices.Clone(list.notices)
	r.raw = newRawFiles(&r.options, time.Unix(0, 0))
	r.decoder = newDecoder(&r.options, &r.tally, yield)
	return r
}

// read takes the playlist's groups one after another.
func (r *reading) read() error {
	var previous period
	warned := false
	for _, group := range r.list.groups {
		files := merger{open: r.open, decoder: r.decoder, buffer: &r.buffer}
		err := files.read(group)
		if files.interleaved && !r.options.Merge {
			r.tally.noticef("the times of %s and other files of its folder overlap, so they are interleaved", group[0].name())
		}
		covered := files.covered
		if early := previous.end.Sub(covered.start); !warned && !covered.start.IsZero() && early > overlapAllowed {
			r.tally.warnf("%s begins %v before %s ends, and is taken after it; --merge interleaves files by time",
				covered.firstFile, early.Round(time.Microsecond), previous.lastFile)
			warned = true
		}
		if err != nil {
			return err
		}
		if covered.lastFile != "" {
			previous = covered
		}
	}
	return r.decoder.finish()
}

// open returns a reader that has read nothing yet.
func (r *reading) open(file listedFile) *fileReader {
	f := newFileReader(r.ctx, file.input, &r.tally)
	f.salvage, f.severalFiles = r.options.Salvage, r.list.count > 1
	f.record.file, f.raw = uint32(file.index), r.raw
	r.files[file.index] = f.file
	return f
}

func (r *reading) report() Report {
	var files []File
	for _, index := range slices.Sorted(maps.Keys(r.files)) {
		files = append(files, *r.files[index])
	}
	if len(files) > 0 {
		r.decoder.remark(files[0].Name)
	}
	return Report{
		Files: files, Datagrams: r.decoder.outlet.delivered, Skipped: r.tally.listSkipped(),
		UnclearCopies: r.decoder.selector.copies.unclearCopies(),
		Warnings:      r.tally.warnings, Notices: r.tally.notices,
	}
}
