package format

import (
	"slices"
	"sync/atomic"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A knownFormat is one whose fields and headers are looked for in any payload.
type knownFormat struct {
	stream.Rule
	stream.Traits
}

// A Catalogue has formats in the order in which to try them on a payload.
type Catalogue []knownFormat

// common has the files of the command line, and the table. A rule that a Go program
// parses does not change it, since that program may have other streams too.
var common atomic.Pointer[Catalogue]

func init() { common.Store(new(Catalogue{}.with(All()))) }

func known() Catalogue { return *common.Load() }

// Known adds the formats of a stream's own rules to those that are always known.
func Known(rules []stream.Rule) Catalogue { return known().with(rules) }

// with puts the rules first, but lets none that may fit by chance come before a magic number.
func (c Catalogue) with(rules []stream.Rule) Catalogue {
	var own, magic, loose Catalogue
	for _, rule := range rules {
		own = append(own, knownFormat{rule, rule.Format.Traits()})
	}
	for _, f := range slices.Concat(own, c) {
		if f.HasMagic {
			magic = append(magic, f)
		} else {
			loose = append(loose, f)
		}
	}
	return append(magic, loose...)
}
