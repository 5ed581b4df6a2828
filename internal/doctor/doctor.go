// Package doctor finds out what keeps this host from line rate. It asks the
// probes that a replay asks, sends nothing and changes nothing.
package doctor

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/udpreplay/udpreplay/internal/packet/route"
)

// A Report holds the facts for scripts, and the checks that judge them for people.
type Report struct {
	Library string `json:"verbs_library"` // its path; empty if it did not load
	Ports   []Port `json:"ports"`

	NetRaw               bool   `json:"cap_net_raw"`
	Realtime             bool   `json:"realtime"`
	MemoryBytes          int64  `json:"memory_bytes"`
	MemlockBytes         *int64 `json:"memlock_bytes"` // nil if no limit binds
	HugePages            bool   `json:"huge_pages"`    // the reserved pool can hold a slab
	TransparentHugePages string `json:"transparent_huge_pages"`
	SendBufferBytes      int    `json:"max_send_buffer_bytes"`
	ReceiveBufferBytes   int    `json:"max_receive_buffer_bytes"`
	GSO                  bool   `json:"gso"`
	Splice               bool   `json:"splice"`
	XDP                  bool   `json:"af_xdp"`

	Checks []Check `json:"checks"`
	Choice Choice  `json:"ibv"`
}

// A Check is one line of the report.
type Check struct {
	Section string `json:"section"` // a port, an interface, or one of the fixed sections
	Name    string `json:"name"`
	Status  Status `json:"status"`
	Detail  string `json:"detail"`
	Fix     string `json:"fix,omitempty"` // a shell command, where one helps
}

// A Status says how much a check's finding matters.
type Status string

// The statuses, from good to bad.
const (
	OK   Status = "ok"
	Note Status = "note" // a limit that only some runs meet, or that no command lifts
	Warn Status = "warn"
)

// Examine reports on the host. If via is not nil, only its RDMA port counts.
func Examine(via *route.Interface) *Report {
	r := &Report{Ports: []Port{}}
	r.examineVerbs(via)
	if via == nil {
		r.examineCards()
	} else if len(r.Ports) == 0 {
		r.examineInterface(via)
	}
	r.examineProcess()
	r.examineKernel(via)
	r.Choice = r.choose(via)
	return r
}

// A topic adds the one check of its name.
type topic struct {
	report        *Report
	section, name string
}

func (r *Report) topic(section, name string) topic { return topic{r, section, name} }

func (t topic) addf(status Status, fix, format string, args ...any) {
	t.report.Checks = append(t.report.Checks, Check{t.section, t.name, status, fmt.Sprintf(format, args...), fix})
}

func (t topic) okf(format string, args ...any) { t.addf(OK, "", format, args...) }

// readText reads a file of /proc or /sys. One that is absent is empty.
func readText(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

// readNumber gives -1, as the kernel itself does, for what is unknown.
func readNumber(path string) int {
	number, err := strconv.Atoi(readText(path))
	if err != nil {
		return -1
	}
	return number
}

// quote makes one word for a shell.
func quote(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./"
	if strings.Trim(word, plain) == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
