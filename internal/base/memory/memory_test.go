package memory

import (
	"testing"
	"testing/fstest"
)

func TestTightestLimitDecides(t *testing.T) {
	for want, files := range map[int64]map[string]string{
		1024000: {"proc/self/cgroup": "0::/job\n", "sys/fs/cgroup/job/memory.max": "max\n"},
		7000: {
			"proc/self/cgroup":                  "0::/job/step\n",
			"sys/fs/cgroup/job/step/memory.max": "50000\n",
			"sys/fs/cgroup/job/memory.max":      "10000\n",
			"sys/fs/cgroup/job/memory.current":  "9000\n",
			"sys/fs/cgroup/job/memory.stat":     "anon 3000\ninactive_file 4000\nactive_file 2000\n",
		},
		500: { // a container sees its own group as the root
			"proc/self/cgroup":                           "5:cpu:/\n4:memory:/docker/1\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "800\n",
			"sys/fs/cgroup/memory/memory.usage_in_bytes": "300\n",
		},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal: 9000 kB\nMemAvailable:    1000 kB\n")}}
		for name, text := range files {
			root[name] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := availableIn(root); got != want {
			t.Errorf("got %d, want %d", got, want)
		}
	}
}
