package format_test

import (
	"slices"
	"testing"

	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
)

func TestHeadersProveAMerge(t *testing.T) {
	for _, sender := range []streamgen.Sender{
		streamgen.SPEAD{PacketsPerHeap: 3}, streamgen.CODIF{}, streamgen.PSR{}, streamgen.RTP{},
		streamgen.Instrument{Format: "vdif", Parameters: "data-threads=1"},
		streamgen.Instrument{Format: "vdif", Parameters: "data-threads=4"},
	} {
		sent := sender.Datagrams(20)[3:]
		single, merged := sent[0].Payload, slices.Concat(sent[0].Payload, sent[1].Payload, sent[2].Payload)
		if got := format.SegmentSize(merged); got != len(single) {
			t.Errorf("%+v: segments of %d bytes, want %d", sender, got, len(single))
		}
		for name, payload := range map[string][]byte{
			"single": single, "padded": slices.Concat(single, make([]byte, 8)),
			"followed by other data": slices.Concat(merged, []byte("trailer")),
		} {
			if got := format.SegmentSize(payload); got != 0 {
				t.Errorf("%+v, %s: segments of %d bytes", sender, name, got)
			}
		}
	}
}

func TestChanceProvesNoMerge(t *testing.T) {
	for _, size := range []int{0, 1000, 8192} {
		for i, d := range capgen.Numbered(1100, size) {
			if got := format.SegmentSize(d.Payload); got != 0 {
				t.Errorf("payload %d of %d bytes has segments of %d", i, size, got)
			}
		}
	}
}
