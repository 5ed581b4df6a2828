package format

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/udpreplay/udpreplay/internal/payload/format/described"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// filePrefix begins a rule that names a description.
const filePrefix = "file="

// pipes has the description that came through each, since a rule may be parsed again.
var pipes sync.Map

func parseFile(name, options string) (*described.Format, error) {
	path := strings.TrimPrefix(name, filePrefix)
	description, err := readDescription(path)
	if errors.Is(err, fs.ErrNotExist) && strings.Contains(path, ",") {
		return nil, fmt.Errorf("%w; options follow a colon, as in file=dish.toml:now", err)
	}
	if err != nil {
		return nil, err
	}
	return description.With(name, options)
}

func readDescription(path string) (*described.Description, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if kept, isKept := pipes.Load(path); isKept && !info.Mode().IsRegular() {
		return kept.(*described.Description), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	description, err := described.Parse(file)
	if err == nil && !info.Mode().IsRegular() {
		pipes.Store(path, description)
	}
	return description, err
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
			rule, err := ParseRule(value)
			if err != nil {
				return
			}
			common.Store(new(Known([]stream.Rule{rule})))
		}
	}
}
