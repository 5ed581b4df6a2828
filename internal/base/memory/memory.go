// Package memory finds out how much memory this process may still take.
package memory

import (
	"io/fs"
	"math"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Available is the least of what the host and the process's cgroups can give, in
// bytes. Page cache that can be dropped counts as free.
func Available() int64 { return max(availableIn(os.DirFS("/")), 0) }

// A hierarchy names the files of one version of cgroups.
type hierarchy struct {
	mount, usage string
	limits       []string
	cacheKeys    []string // in memory.stat
}

var (
	version2 = hierarchy{"sys/fs/cgroup", "memory.current", []string{"memory.max", "memory.high"}, []string{"inactive_file", "active_file"}}
	version1 = hierarchy{"sys/fs/cgroup/memory", "memory.usage_in_bytes",
		[]string{"memory.limit_in_bytes"}, []string{"total_inactive_file", "total_active_file"}}
)

func availableIn(root fs.FS) int64 {
	availableKiB, ok := field(root, "proc/meminfo", "MemAvailable:")
	available := availableKiB << 10
	if info := new(unix.Sysinfo_t); !ok && unix.Sysinfo(info) == nil {
		available = int64(info.Freeram) * int64(info.Unit)
	}
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		switch parts := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(parts) < 3:
		case parts[1] == "":
			available = min(available, version2.spare(root, parts[2]))
		case strings.Contains(parts[1], "memory"):
			available = min(available, version1.spare(root, parts[2]))
		}
	}
	return available
}

// spare is the least that a group or any of its ancestors has left.
func (h hierarchy) spare(root fs.FS, group string) int64 {
	spare := int64(math.MaxInt64)
	for group = path.Join("/", group); ; group = path.Dir(group) {
		folder := path.Join(h.mount, group) + "/"
		used, _ := field(root, folder+h.usage, "")
		for _, key := range h.cacheKeys {
			cached, _ := field(root, folder+"memory.stat", key+" ")
			used = max(used-cached, 0)
		}
		for _, name := range h.limits {
			if limit, ok := field(root, folder+name, ""); ok {
				spare = min(spare, limit-used)
			}
		}
		if group == "/" {
			return spare
		}
	}
}

// field is the number after prefix, on the first line of a file that starts with it.
func field(root fs.FS, name, prefix string) (int64, bool) {
	text, _ := fs.ReadFile(root, name)
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			value, err := strconv.ParseInt(number, 10, 64)
			return value, err == nil
		}
	}
	return 0, false
}
