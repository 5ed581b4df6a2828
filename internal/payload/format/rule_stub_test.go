package format_test

import "github.com/udpreplay/udpreplay/internal/payload/stream"

func (manyCounters) Numbering() stream.Numbering { return stream.Numbering{} }
