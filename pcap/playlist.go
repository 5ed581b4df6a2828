package pcap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

// A playlist is the files of a capture, in the order in which they are read.
type playlist struct {
	files             []listedFile
	warnings, notices []string
}

// A listedFile is an input, with what its start shows if that was looked at.
type listedFile struct {
	input
	hasRecords bool
	first      time.Time // of its first record
	problem    error     // why that cannot be read
}

func newPlaylist(ctx context.Context, inputs []input, merge bool) (*playlist, error) {
	list := new(playlist)
	for len(inputs) > 0 {
		count, isRotation := findRotation(inputs)
		switch in := inputs[0]; {
		case in.members != nil:
			if err := list.addFolder(in, probe(ctx, in.members)); err != nil && ctx.Err() == nil {
				return nil, err
			}
		case merge && !in.isPipe:
			list.files = append(list.files, probe(ctx, inputs[:count])...)
		case isRotation:
			list.addRotation(probe(ctx, inputs[:count]))
		default:
			for _, in := range inputs[:count] {
				list.files = append(list.files, listedFile{input: in})
			}
		}
		inputs = inputs[count:]
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return list, nil
}

// probe reads the first record of each file.
func probe(ctx context.Context, inputs []input) []listedFile {
	files := make([]listedFile, len(inputs))
	r := newReader(ctx, Options{}, nil)
	for i, in := range inputs {
		file := &files[i]
		r.divert = func(linkType, []byte, bool) error {
			file.hasRecords, file.first = true, r.datagram.Time
			return errLimit
		}
		if file.input, file.problem = in, r.readInput(in); file.hasRecords {
			file.problem = nil
		}
	}
	return files
}

func (l *playlist) addFolder(folder input, files []listedFile) error {
	var captures []listedFile
	var others []string
	for _, file := range files {
		if foreign, is := errors.AsType[*foreignFormat](file.problem); is && foreign.mayHoldPackets {
			l.warnings = append(l.warnings, fmt.Sprintf("%s is left out: %v", file.path, foreign))
		} else if is || errors.Is(file.problem, errNoCapture) || errors.Is(file.problem, errEmpty) {
			others = append(others, filepath.Base(file.path))
		} else {
			captures = append(captures, file)
		}
	}
	if len(captures) == 0 && len(l.warnings) > 0 {
		return fmt.Errorf("read %s: it is a directory with no captures in it (%s)", folder.path, l.warnings[len(l.warnings)-1])
	} else if len(captures) == 0 {
		return fmt.Errorf("read %s: it is a directory with no captures in it", folder.path)
	}
	sortByTime(captures)
	l.files = append(l.files, captures...)
	notice := fmt.Sprintf("%s holds %s, taken in time order", folder.path, units.Count(len(captures), "capture"))
	if len(others) > 0 {
		notice += fmt.Sprintf(", and %s, such as %s", units.Count(len(others), "other file"), others[0])
	}
	l.notices = append(l.notices, notice)
	return nil
}

func (l *playlist) addRotation(files []listedFile) {
	named := slices.Clone(files)
	sortByTime(files)
	l.files = append(l.files, files...)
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
	if slices.ContainsFunc(files, func(file listedFile) bool { return file.hasRecords && file.first.IsZero() }) {
		return
	}
	never := time.Unix(maxSeconds, 0)
	slices.SortStableFunc(files, func(a, b listedFile) int { return cmp.Or(a.first, never).Compare(cmp.Or(b.first, never)) })
}

var (
	compressionSuffix = regexp.MustCompile(`\.(gz|zst|xz|lz4|bz2)$`)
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
