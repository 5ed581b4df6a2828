package pcap

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"
)

// A playlist is the files of a capture, in the order in which they are read.
type playlist struct {
	groups            [][]listedFile // the files of each are interleaved by time
	count             int            // of files
	warnings, notices []string
}

// A listedFile is an input, with what its start shows if that was looked at.
type listedFile struct {
	input
	index      int // in the playlist
	format     string
	hasRecords bool
	first      time.Time // of its first record
	problem    error     // why that cannot be read
}

func (f listedFile) lacksTimes() bool { return f.hasRecords && f.first.IsZero() }

func newPlaylist(ctx context.Context, inputs []input, options *Options) (*playlist, error) {
	list := new(playlist)
	for len(inputs) > 0 {
		count, isRotation := findRotation(inputs)
		switch in := inputs[0]; {
		case in.members != nil:
			if err := list.addFolder(in, probe(ctx, options, in.members), options.Salvage); err != nil {
				return nil, cmp.Or(ctx.Err(), err)
			}
		case options.Merge && !in.isPipe:
			list.addInTurn(probe(ctx, options, inputs[:count])...)
		case isRotation:
			list.addRotation(probe(ctx, options, inputs[:count]))
		default:
			for _, in := range inputs[:count] {
				list.addInTurn(listedFile{input: in})
			}
		}
		inputs = inputs[count:]
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if options.Merge {
		list.groups = [][]listedFile{slices.Concat(list.groups...)}
	}
	return list, nil
}

// probe reads the first record of each file.
func probe(ctx context.Context, options *Options, inputs []input) []listedFile {
	files, shared := make([]listedFile, len(inputs)), new(buffer)
	for i, in := range inputs {
		r := newFileReader(ctx, in, new(tally))
		r.buffer, r.unmapped, r.raw = shared, true, newRawFiles(options, time.Time{})
		err := r.read(sinkFunc(func(*record) error { return errLimit }))
		files[i] = listedFile{input: in, format: r.file.Format, hasRecords: r.file.Records > 0, first: r.start}
		if !files[i].hasRecords {
			files[i].problem = err
		}
	}
	return files
}

func (l *playlist) addGroup(files ...listedFile) {
	for i := range files {
		files[i].index = l.count + i
	}
	l.groups, l.count = append(l.groups, files), l.count+len(files)
}

func (l *playlist) addInTurn(files ...listedFile) {
	for _, file := range files {
		l.addGroup(file)
	}
}

func (l *playlist) addRotation(files []listedFile) {
	named := slices.Clone(files)
	sortByTime(files)
	l.addInTurn(files...)
	if !slices.EqualFunc(files, named, func(a, b listedFile) bool { return a.path == b.path }) {
		l.notices = append(l.notices, fmt.Sprintf("%d files are named as one rotation, so they are taken in time order, from %s to %s",
			len(files), files[0].path, files[len(files)-1].path))
	}
}

// sortByTime goes by the numbers in the names where times are equal or missing. Files
// without records come last.
func sortByTime(files []listedFile) {
	number := regexp.MustCompile(`[0-9]+`)
	names := make(map[string]string, len(files))
	for _, file := range files {
		names[file.path] = number.ReplaceAllStringFunc(compressionSuffix.ReplaceAllString(file.path, ""),
			func(digits string) string { return fmt.Sprintf("%020s", digits) })
	}
	slices.SortStableFunc(files, func(a, b listedFile) int { return cmp.Compare(names[a.path], names[b.path]) })
	if slices.ContainsFunc(files, listedFile.lacksTimes) {
		return
	}
	never := time.Unix(maxSeconds, 0)
	slices.SortStableFunc(files, func(a, b listedFile) int { return cmp.Or(a.first, never).Compare(cmp.Or(b.first, never)) })
}

var (
	compressionSuffix = regexp.MustCompile(`\.(gz|zst|xz|lz4|bz2)$`)
	captureName       = regexp.MustCompile(`\.(pcap|pcapng|cap|erf|snoop)[0-9]*(\.(gz|zst|xz|lz4|bz2))?$`)
	// tcpdump puts a number at the end. dumpcap puts a number and a time before the extension.
	rotationMark = regexp.MustCompile(`\.?[0-9]+$|_[0-9]{5,}_[0-9]{14}(\.[a-z]+)?$`)
)

// findRotation counts the inputs, from the first on, that differ only in a rotation's mark:
// at least 1. They are no rotation if one is named twice, as their order is then on purpose.
func findRotation(inputs []input) (count int, isRotation bool) {
	stem := func(in input) string {
		return rotationMark.ReplaceAllString(compressionSuffix.ReplaceAllString(in.path, ""), "")
	}
	if len(inputs) == 1 {
		return 1, false
	}
	first, paths := stem(inputs[0]), map[string]bool{}
	for ; count < len(inputs) && !inputs[count].isPipe && inputs[count].members == nil && stem(inputs[count]) == first; count++ {
		paths[inputs[count].path] = true
	}
	return max(count, 1), count > 1 && len(paths) == count
}
