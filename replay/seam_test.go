package replay

import (
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
)

func TestLoadingProvesTheSeam(t *testing.T) {
	for _, pipe := range []bool{false, true} {
		capture := func() *list { return &list{datagrams: streamgen.Counter{}.Datagrams(500), pipe: pipe} }
		if _, err := Open(t.Context(), capture(), Config{Advance: []string{"u64be@0+499"}}); err == nil ||
			!strings.Contains(err.Error(), "127.0.0.1:7148: the counter repeats between passes") {
			t.Errorf("pipe %v: a step that is too short gives %v", pipe, err)
		}
		if packets := open(t, capture(), Config{Advance: []string{"u64be@0+500"}}).Contents().Packets; packets != 500 {
			t.Errorf("pipe %v: %d packets were loaded", pipe, packets)
		}
	}
}
