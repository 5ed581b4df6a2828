package source

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

// A valueRange is the numbers from first to last, a stride apart.
type valueRange struct{ first, last, stride uint64 }

// parseRange reads N, or FIRST-LAST with perhaps /STRIDE.
func parseRange(text string) (valueRange, error) {
	ends, strideText, hasStride := strings.Cut(text, "/")
	from, to, isRange := strings.Cut(ends, "-")
	if !isRange {
		to = from
	}
	if !hasStride {
		strideText = "1"
	}
	first, firstErr := stream.ParseNumber(from)
	last, lastErr := stream.ParseNumber(to)
	stride, strideErr := stream.ParseNumber(strideText)
	if firstErr != nil || lastErr != nil || strideErr != nil || last < first || stride == 0 || hasStride && !isRange {
		return valueRange{}, fmt.Errorf("%q is not a number or a rising range: want one like 3, 0-63 or 0-240/16", text)
	}
	return valueRange{first, last, stride}, nil
}

func (r valueRange) holds(n uint64) bool {
	return r.first <= n && n <= r.last && (n-r.first)%r.stride == 0
}

// FormatValues writes rising numbers as the parts of a list that --clone and --match read.
func FormatValues(values []uint64) (parts []string) {
	for len(values) > 0 {
		n := 1
		for n < len(values) && values[n]-values[n-1] == values[1]-values[0] {
			n++
		}
		switch {
		case n > 1 && values[1]-values[0] == 1:
			parts = append(parts, fmt.Sprintf("%d-%d", values[0], values[n-1]))
		case n > 2:
			parts = append(parts, fmt.Sprintf("%d-%d/%d", values[0], values[n-1], values[1]-values[0]))
		default:
			parts, n = append(parts, strconv.FormatUint(values[0], 10)), 1
		}
		values = values[n:]
	}
	return parts
}
