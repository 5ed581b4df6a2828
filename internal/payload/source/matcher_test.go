package source

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

func matcherOf(t *testing.T, filters ...string) *Matcher {
	lists := make([][]Match, len(filters))
	for i, filter := range filters {
		for text := range strings.FieldsSeq(filter) {
			match, err := ParseMatch(text)
			testenv.Must(t, err)
			lists[i] = append(lists[i], match)
		}
	}
	return NewMatcher(lists...)
}

func TestEachFilterJudgesByItself(t *testing.T) {
	matcher := matcherOf(t, "", "u8@0=1 u8@0=4-8/2", "u8@0!=4", "u8@0=0-9 u8@0!=1,6 u8@1=7", "u8@1!=7")
	for payload, want := range map[string]Filters{
		"\x01\x07": 0b00111, "\x04\x07": 0b01011, "\x05\x07": 0b01101, "\x06\x00": 0b10111, "\x08": 0b10111, "": 0b10101,
	} {
		if got := matcher.Passes(&pcap.Datagram{Payload: []byte(payload)}); got != want {
			t.Errorf("%q passes %05b, want %05b", payload, got, want)
		}
	}
}

func TestFiltersShareTheirWork(t *testing.T) {
	capture := streamgen.Instrument{Format: "feng", Parameters: "antennas=32", Data: zeros}.Datagrams(20)
	allocated := func(filters ...string) uint64 {
		var before, after runtime.MemStats
		matcher := matcherOf(t, filters...)
		runtime.ReadMemStats(&before)
		for i := range capture {
			matcher.Passes(&capture[i])
		}
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	var engines []string
	for engine := range 32 {
		engines = append(engines, fmt.Sprint("engine=", engine))
	}
	if one, many := allocated(engines[0]), allocated(engines...); many > 2*one {
		t.Errorf("one filter takes %d bytes, and 32 take %d", one, many)
	}
	matcher := matcherOf(t, strings.Join(slices.Repeat(engines, 30), " "))
	if len(matcher.fields) != 1 || len(matcher.fields[0].ranges) != 0 {
		t.Errorf("960 matches of one field need more than one lookup: %d fields", len(matcher.fields))
	}
}
