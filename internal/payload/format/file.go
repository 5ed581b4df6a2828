package format

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/udpreplay/udpreplay/internal/payload/format/described"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// filePrefix begins a rule that names a description.
const filePrefix = "file="

// A knownFormat is one whose fields and headers are found without a rule.
type knownFormat struct {
	stream.Rule
	stream.Traits
	description *described.Description // of a file
}

var (
	// knownFormats has the files that rules have named, the latest first, and then the table.
	knownFormats atomic.Pointer[[]knownFormat]
	loading      sync.Mutex
)

func init() {
	var formats []knownFormat
	for _, rule := range All() {
		formats = append(formats, knownFormat{Rule: rule, Traits: rule.Format.Traits()})
	}
	knownFormats.Store(&formats)
}

func known() []knownFormat { return *knownFormats.Load() }

// parseFile also makes the description's field names known.
func parseFile(name, options string) (*described.Format, error) {
	loading.Lock()
	defer loading.Unlock()
	formats, path := slices.Clone(known()), strings.TrimPrefix(name, filePrefix)
	var description *described.Description
	if i := slices.IndexFunc(formats, func(k knownFormat) bool { return k.Text == name }); i >= 0 {
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // a pipe is read once
			description = formats[i].description
		}
		formats = slices.Delete(formats, i, i+1)
	}
	if description == nil {
		file, err := os.Open(path)
		if err != nil && strings.Contains(path, ",") {
			return nil, fmt.Errorf("%w; options follow a colon, as in file=dish.toml:now", err)
		}
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if description, err = described.Parse(file); err != nil {
			return nil, err
		}
	}
	plain, err := description.With(name, "")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	knownFormats.Store(new(slices.Insert(formats, 0, knownFormat{stream.Rule{Text: name, Format: plain}, plain.Traits(), description})))
	return description.With(name, options)
}

// LoadFiles reads the descriptions that a command line's rules name, so that a flag may use
// their field names before its rule. The flags themselves report any errors.
func LoadFiles(args []string, flags ...string) {
	for i, arg := range args {
		name, value, joined := strings.Cut(arg, "=")
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		if slices.Contains(flags, name) && strings.HasPrefix(value, filePrefix) {
			if _, err := ParseRule(value); err != nil {
				return
			}
		}
	}
}
