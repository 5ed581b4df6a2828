package doccheck

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/fakeverbs"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

const (
	patience = 6 * time.Minute // for one block; a sweep may take 200 trials
	cardName = "eth2"
)

var fellBack = regexp.MustCompile(`(?m)^udpreplay: (falling back|.* over TCP, since)`)

// prelude serves the commands that run in the background. All output goes to the file $LOG.
const prelude = `set -eo pipefail
started=()
readies() { grep -cE '^udpreplay: .*\bready\b' "$LOG" || true; }
await_ready() {
	for _ in {1..500}; do [ "$(readies)" = "$before" ] && kill -0 $! 2>/dev/null && sleep 0.02 || break; done
}
await_ends() {
	for job in "${started[@]}"; do
		for _ in {1..100}; do kill -0 $job 2>/dev/null && sleep 0.02 || break; done
		kill $job 2>/dev/null || true
		wait $job || { status=$?; [ $status = 143 ] || exit $status; }
	done
}
`

func (b block) script() string {
	text := joined(b.text)
	prompted := strings.Contains("\n"+text, "\n$ ")
	script := prelude
	for line := range strings.Lines(text) {
		line, hasPrompt := strings.CutPrefix(line, "$ ")
		command, _, _ := strings.Cut(line, " #")
		command = strings.TrimSpace(command)
		switch {
		case prompted && !hasPrompt:
		case !strings.HasSuffix(command, " &"), strings.Contains(command, " 2>"):
			script += line
		case strings.Contains(command, "udpreplay recv"), strings.Contains(command, "udpreplay serve"):
			script += "before=$(readies)\n" + line + "started+=($!); await_ready\n"
		default:
			script += line + "started+=($!)\n"
		}
	}
	return script + "await_ends\n"
}

// measured is the part of the summary line that depends on how busy the host is.
var measured = regexp.MustCompile(`packets in [-+.e\d]+s = [-+.e\d]+Gbps`)

// unprinted returns the first line of output that the block shows and printed lacks.
func (b block) unprinted(printed string) string {
	untimed := func(text string) string { return measured.ReplaceAllString(text, "packets in some time") }
	for line := range strings.Lines(joined(b.text)) {
		if !strings.HasPrefix(line, "$ ") && line != "...\n" && !strings.Contains("\n"+untimed(printed), "\n"+untimed(line)) {
			return line
		}
	}
	return ""
}

// run says how the block failed, if it did.
func (b block) run(t *testing.T, folder string) error {
	want, verbs := 0, []string{fakeverbs.NoLibrary(t)}
	for _, option := range b.mark[1:] {
		if status, err := strconv.Atoi(strings.TrimPrefix(option, "exit=")); err == nil {
			want = status
		} else if option == "verbs" {
			verbs = card.New(t, card.Options{Devices: []card.Device{{Interface: cardName}}}).Env()
		} else if option == "rdma" {
			verbs = fakeverbs.New(t, fakeverbs.Options{Devices: []fakeverbs.Device{{Interface: cardName}}}).Env()
		} else if option != "prints" {
			return fmt.Errorf("the comment has the unknown word %q", option)
		}
	}
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	testenv.Must(t, err)
	defer log.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	shell := exec.CommandContext(ctx, testenv.Program(t, "bash", "bash"), "-c", b.script())
	shell.Dir, shell.Stdout, shell.Stderr = folder, log, log
	shell.Env = append(verbs, "LOG="+log.Name(), "HOME="+folder, "PATH="+folder+":"+os.Getenv("PATH")+":/usr/sbin")
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	testenv.Must(t, shell.Start())
	_ = shell.Wait() // the status is read from ProcessState
	_ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL)
	printed, err := os.ReadFile(log.Name())
	testenv.Must(t, err)
	var fault string
	switch unprinted := b.unprinted(string(printed)); {
	case shell.ProcessState.ExitCode() != want:
		fault = fmt.Sprintf("%v, want %d", shell.ProcessState, want)
	case (slices.Contains(b.mark, "verbs") || slices.Contains(b.mark, "rdma")) && fellBack.Match(printed):
		fault = "it did not use the card"
	case slices.Contains(b.mark, "prints") && unprinted != "":
		fault = fmt.Sprintf("it did not print %q", unprinted)
	default:
		return nil
	}
	return fmt.Errorf("%s:\n%s\n%s", fault, b.text, printed)
}

// scratch makes the folder in which a page's blocks run.
func scratch(t *testing.T) string {
	folder := t.TempDir()
	testenv.Must(t, os.CopyFS(filepath.Join(folder, "testdata"), os.DirFS(filepath.Join(testenv.Root(), "testdata"))))
	write := func(name, source string, datagrams []pcap.Datagram, destinations ...string) {
		firstPort := datagrams[0].Dst.Port()
		for i := range datagrams {
			d := &datagrams[i] // the generators deal over ports
			d.Src, d.Dst = netip.MustParseAddrPort(source), netip.MustParseAddrPort(destinations[d.Dst.Port()-firstPort])
		}
		testenv.Must(t, os.WriteFile(filepath.Join(folder, name), capgen.Plain.Bytes(capgen.Records(datagrams)...), 0o644))
	}
	const sender = "10.9.0.1:40000"
	write("capture.pcap", sender, capgen.Numbered(150, 100), "239.1.0.1:7148")
	write("spead.pcap", sender, streamgen.SPEAD{Groups: 4, PacketsPerHeap: 4, DataSize: 1024, Start: true, Stop: true}.Datagrams(32),
		"239.9.0.1:7148", "239.9.0.2:7148", "239.9.0.3:7148", "239.9.0.4:7148")
	write("video.pcap", sender, streamgen.RTP{DataSize: 160}.Datagrams(20), "239.3.0.1:5004")
	write("feed.pcap", sender, streamgen.Messages{First: 1, Counts: []uint16{1, 5, 2}}.Datagrams(10), "239.2.0.1:26400")
	writeRaw := func(name string, datagrams []pcap.Datagram) {
		var frames []byte
		for _, d := range datagrams {
			frames = append(frames, d.Payload...)
		}
		testenv.Must(t, os.WriteFile(filepath.Join(folder, name), frames, 0o644))
	}
	writeRaw("scan.vdif", streamgen.VDIF{FirstFrame: 990}.Datagrams(20)) // the end of a second shows the frame rate
	writeRaw("film.ts", streamgen.MPEGTS{}.Datagrams(5))
	var dish []byte
	for n := range uint64(20) {
		dish = append(binary.BigEndian.AppendUint64(append(dish, 0xD1, 0x5C, 0, 1, 0, 0, 0, 0), 1024*n), make([]byte, 1024)...)
	}
	testenv.Must(t, os.WriteFile(filepath.Join(folder, "dish.raw"), dish, 0o644))
	lidar := capgen.Numbered(120, 100)
	for i := 9; i < len(lidar); i += 10 {
		lidar[i].Dst = netip.AddrPortFrom(lidar[i].Dst.Addr(), lidar[i].Dst.Port()+1)
	}
	write("lidar.pcap", "192.168.1.201:2368", lidar, "255.255.255.255:2368", "255.255.255.255:8308")
	testenv.Must(t, os.Symlink(testenv.Binary(t), filepath.Join(folder, "udpreplay")))
	return folder
}

// plugIn gives the namespace the interface that the pages speak of.
func plugIn(t *testing.T) {
	link := card.NewLink(t, 0, 9000)
	near, err := netlink.LinkByName(link.Near.Name)
	testenv.Must(t, err)
	if netlink.LinkSetName(near, cardName) != nil { // before Linux 6.2 it must be down, and so loses IPv6
		testenv.Must(t, netlink.LinkSetDown(near))
		testenv.Must(t, netlink.LinkSetName(near, cardName))
		testenv.Must(t, netlink.LinkSetUp(near))
	}
	testenv.Must(t, netlink.RouteAdd(&netlink.Route{LinkIndex: near.Attrs().Index, Gw: net.ParseIP(link.Far.IPv4)}))
}

func TestMarkedBlocksRun(t *testing.T) {
	for _, p := range pages(t) {
		blocks := slices.DeleteFunc(p.blocks, func(b block) bool { return !b.marked("run") })
		if len(blocks) == 0 {
			continue
		}
		t.Run(filepath.Base(p.name), func(t *testing.T) {
			if !testenv.Isolate(t) {
				return
			}
			plugIn(t)
			folder := scratch(t)
			for _, b := range blocks {
				if err := b.run(t, folder); err != nil {
					t.Errorf("%s:%d: %v", p.name, b.line, err)
				}
			}
		})
	}
}

func TestBlocksPassAndFail(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	plugIn(t)
	const receive = "udpreplay recv --expect capture.pcap --idle 500ms 8888 &\n"
	for _, c := range []struct {
		mark, text string
		passes     bool
	}{
		{"run", receive + "./udpreplay capture.pcap", true},
		{"run", "udpreplay recv --expect capture.pcap --count 1 8888 &\nudpreplay --repeat 1 64", false},
		{"run", "udpreplay recv 8888 & # until it is stopped\nudpreplay --repeat 1 64", true},
		{"run", "$ udpreplay --host 239.1.0.1 \\\n  capture.pcap\nwhat it prints", true},
		{"run", "udpreplay absent.pcap\ntrue", false},
		{"run exit=2", "udpreplay --typo", true},
		{"run verbs", "udpreplay --mode ibv -i eth2 --host 192.0.2.2 capture.pcap", true},
		{"run verbs", "udpreplay --ibv testdata/sample.pcap", false},
		{"run prints", "$ echo one; echo two\n...\ntwo", true},
		{"run prints", "$ echo one two\ntwo", false},
		{"run prints", "$ udpreplay capture.pcap\nTransmitted 15000 bytes / 150 packets in 99s = 1Gbps", true},
		{"run prints", "$ udpreplay capture.pcap\nTransmitted 15000 bytes / 151 packets in 99s = 1Gbps", false},
		{"run", "false 2>log &\nwait $! || true", true},
		{"run vrebs", "true", false},
	} {
		b := parsePage("", "<!-- "+c.mark+" -->\n```sh\n"+c.text+"\n```\n").blocks[0]
		if err := b.run(t, scratch(t)); (err == nil) != c.passes {
			t.Errorf("%q: %v", c.text, err)
		}
	}
}

func TestThePytestFixtureWorks(t *testing.T) {
	pytest := testenv.Program(t, "pytest-3", "python3-pytest")
	folder := t.TempDir() // with no captures, since a user of the package has none
	testenv.Must(t, os.Symlink(testenv.Binary(t), filepath.Join(folder, "udpreplay")))
	blocks := readPage(t, "docs/guides/ci.md").blocks
	source := blocks[slices.IndexFunc(blocks, func(b block) bool { return b.marked("pytest") })].text
	testenv.Must(t, os.WriteFile(filepath.Join(folder, "test_manual.py"), []byte(source), 0o644))
	cmd := exec.Command(pytest, "-q", "test_manual.py")
	cmd.Dir, cmd.Env = folder, append(os.Environ(), "PATH="+folder+":"+os.Getenv("PATH"))
	if out := testenv.Run(t, cmd).Expect(0).Stdout; !strings.Contains(out, " passed") {
		t.Errorf("pytest prints\n%s", out)
	}
}
