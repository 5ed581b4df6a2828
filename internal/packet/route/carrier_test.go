package route

import (
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestLookingAtACarrierAllocatesNothing(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	near, err := ByName(testenv.NewLink(t, 0, 1500).Near.Name)
	testenv.Must(t, err)
	probe, err := NewCarrierProbe()
	testenv.Must(t, err)
	defer probe.Close()
	if gone := probe.Look(99); gone.Up {
		t.Error("an interface that does not exist is up")
	}
	var carrier Carrier
	allocations := testing.AllocsPerRun(100, func() { carrier = probe.Look(near.Index) })
	if allocations > 0 || !carrier.Up || carrier.Changes == 0 {
		t.Errorf("%+v, with %v allocations", carrier, allocations)
	}
}
