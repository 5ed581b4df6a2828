package pcap

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

func (l *playlist) addFolder(folder input, files []listedFile, salvage bool) error {
	var captures []listedFile
	var others []string
	kind, isRaw := rawKind(files)
	for _, file := range files {
		foreign, isForeign := errors.AsType[*foreignFormat](file.problem)
		name := filepath.Base(file.path)
		unreadable := isForeign || errors.Is(file.problem, errNoCapture) || errors.Is(file.problem, fs.ErrNotExist)
		ofKind := isRaw && file.kind() == kind
		mayBeCapture := !file.isHidden() && (isForeign && foreign.mayHoldPackets || captureName.MatchString(name) || ofKind)
		// Any file can be cut by a size, so only its name tells a recording from the notes beside it.
		stray := file.isRaw() && (!isRaw || file.isHidden() || file.format == rawFormat && !ofKind)
		if stray {
			unreadable, file.problem = true, fmt.Errorf("read %s: %w", file.path, errNoCapture)
		}
		switch {
		case unreadable && mayBeCapture && !salvage:
			return fmt.Errorf("%w; --salvage leaves it out", file.problem)
		case unreadable && mayBeCapture:
			l.warnings = append(l.warnings, fmt.Sprintf("%s is left out: %v", file.path, errors.Unwrap(file.problem)))
		case unreadable || errors.Is(file.problem, errEmpty):
			others = append(others, name)
		default:
			captures = append(captures, file)
		}
	}
	if len(captures) == 0 {
		return noCaptures(folder, files)
	}
	sortByTime(captures)
	order := "time order"
	if slices.ContainsFunc(captures, listedFile.lacksTimes) {
		order = "the order of their names"
		l.addInTurn(captures...)
	} else {
		l.addGroup(captures...)
	}
	notice := fmt.Sprintf("%s holds %s, taken in %s", folder.path, units.Count(len(captures), "capture"), order)
	if len(others) > 0 {
		notice += fmt.Sprintf(", and %s, such as %s", units.Count(len(others), "other file"), others[0])
	}
	l.notices = append(l.notices, notice)
	return nil
}

func noCaptures(folder input, files []listedFile) error {
	for _, file := range files {
		if errors.As(file.problem, new(unsplit)) {
			return file.problem
		}
	}
	return fmt.Errorf("read %s: it is a directory with no captures in it", folder.path)
}

// A hidden file is never the capture itself: macOS and editors keep their notes in those.
func (f listedFile) isHidden() bool { return filepath.Base(f.path)[0] == '.' }

func (f listedFile) isRaw() bool { return strings.HasPrefix(f.format, rawFormat) && f.problem == nil }

// kind is the extension, without that of a compression and without a number.
func (f listedFile) kind() string {
	return strings.TrimRight(filepath.Ext(compressionSuffix.ReplaceAllString(f.path, "")), ".0123456789")
}

// rawKind gives the kind of raw recording that has most bytes. A folder with true captures has none.
func rawKind(files []listedFile) (kind string, isRaw bool) {
	bytes := map[string]int64{}
	for _, file := range files {
		if file.hasRecords && !file.isRaw() {
			return "", false
		}
		if info, err := os.Stat(file.path); err == nil && file.isRaw() && !file.isHidden() {
			bytes[file.kind()] += info.Size()
			if !isRaw || bytes[file.kind()] > bytes[kind] {
				kind, isRaw = file.kind(), true
			}
		}
	}
	return kind, isRaw
}
