package engine

import "testing"

func TestWorkersNoticeWhenTheyShareACPU(t *testing.T) {
	cpus := make(workerCPUs, 3)
	cpus.note(1, 1)
	cpus.note(2, 2)
	for _, c := range []struct {
		worker int
		cpu    int32
		shared bool
	}{{0, 0, false}, {0, 2, true}, {2, 2, true}, {1, 1, false}, {2, 0, false}, {0, 2, false}} {
		if cpus.note(c.worker, c.cpu) != c.shared {
			t.Errorf("want %+v", c)
		}
	}
}
