package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

// received is what scripts read of recv's summary.
type received struct {
	Packets, Bytes, Dropped, Invalid, Written  int
	Missing, Duplicated, Reordered, Unexpected int
	Backend, Clock                             string
	Approximate                                bool
}

// A recvRun is a receiver that is ready.
type recvRun struct {
	*testenv.Process
	t     *testing.T
	ready string // all that it has printed
}

func recvCmd(t *testing.T, args ...string) *exec.Cmd {
	return testenv.Udpreplay(t, append([]string{"recv", "--json"}, args...)...)
}

func startRecv(t *testing.T, cmd *exec.Cmd) recvRun {
	p := testenv.Start(t, cmd)
	return recvRun{p, t, p.Await("ready: ")}
}

func (r recvRun) find(pattern string) string {
	return regexp.MustCompile(pattern).FindStringSubmatch(r.ready)[1]
}

// feed sends from local. Datagrams for loopback go to the receiver's first endpoint.
func (r recvRun) feed(local string, datagrams []pcap.Datagram) {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(local)})
	testenv.Must(r.t, err)
	defer conn.Close()
	for _, d := range datagrams {
		if d.Dst.Addr().IsLoopback() {
			d.Dst = netip.MustParseAddrPort(r.find(`listening on (\S+)`))
		}
		_, err := conn.WriteToUDPAddrPort(d.Payload, d.Dst)
		testenv.Must(r.t, err)
	}
}

// end checks the status, and returns the summary.
func (r recvRun) end(status int, inStderr ...string) (summary received) {
	r.t.Helper()
	r.Wait().Expect(status, inStderr...).Summary(&summary)
	return summary
}

func pickDatagrams(from []pcap.Datagram, indices ...int) (picked []pcap.Datagram) {
	for _, i := range indices {
		picked = append(picked, from[i])
	}
	return picked
}

func dealtToGroups(count, groups int) []pcap.Datagram {
	datagrams := capgen.Numbered(count, 100)
	for i := range datagrams {
		datagrams[i].Dst = netip.AddrPortFrom(netip.AddrFrom4([4]byte{239, 1, 0, byte(i % groups)}), 7148)
	}
	return datagrams
}

func TestRecvChecks(t *testing.T) {
	all := capgen.Numbered(11, 100)
	capture := capgen.Write(t, all[:10])
	for _, c := range []struct {
		flags  string
		sent   []int
		status int
		want   received
	}{
		{"", []int{3, 3, 1}, 0, received{}},
		{"--gro", []int{1}, 0, received{Approximate: true}},
		{"--expect " + capture + " --limit 3 --repeat 2", []int{0, 1, 2, 0, 1, 2}, 0, received{}},
		{"--expect " + capture, []int{1, 3, 2, 4, 4, 5, 10, 6, 7, 8}, 3, received{Missing: 2, Duplicated: 1, Reordered: 1, Unexpected: 1}},
		{"--sequence u64le@0", []int{2, 3, 4, 5}, 0, received{}},
		{"--sequence u64le@0", []int{0, 1, 2, 4, 3, 5, 5, 6, 8, 9}, 3, received{Missing: 1, Duplicated: 1, Reordered: 1}},
		{"--sequence spead", []int{0, 1}, 3, received{}},
	} {
		r := startRecv(t, recvCmd(t, append(strings.Fields(c.flags), "--count", fmt.Sprint(len(c.sent)), "127.0.0.1:0")...))
		r.feed("127.0.0.1", pickDatagrams(all, c.sent...))
		c.want.Packets, c.want.Bytes, c.want.Backend, c.want.Clock = len(c.sent), 100*len(c.sent), "socket", "kernel"
		if got := r.end(c.status); got != c.want {
			t.Errorf("%s, given %v: %+v, want %+v", c.flags, c.sent, got, c.want)
		}
	}
}

func TestRecvChecksGroupsDealtInTurn(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	link := testenv.NewLink(t, 0, 1500)
	datagrams := dealtToGroups(1600, 8)
	for _, flags := range [][]string{{"--expect", capgen.Write(t, datagrams), "-i", link.Near.Name},
		{"--sequence", "u64le@0", "--bind", link.Near.IPv4}} {
		r := startRecv(t, recvCmd(t, append(flags, "--count=1600", "239.1.0.0+7:7148")...))
		r.Signal(syscall.SIGSTOP) // so that every socket has a backlog
		link.AtFar(func() { r.feed(link.Far.IPv4, datagrams) })
		r.Signal(syscall.SIGCONT)
		if got := r.end(0, "239.1.0.0+7:7148"); got.Packets != 1600 {
			t.Errorf("%v: %+v", flags, got)
		}
	}
	testenv.Run(t, recvCmd(t, "239.1.0.0:7148")).Expect(1, "--interface")
}

func TestRecvEndings(t *testing.T) {
	testenv.Run(t, recvCmd(t, "--duration=10ms", "127.0.0.1:0")).Expect(3, "nothing arrived")

	r := startRecv(t, recvCmd(t, "--idle=1ms", "127.0.0.1:0"))
	r.Await(`"interval"`) // silence before the first packet is no reason to end
	r.feed("127.0.0.1", capgen.Numbered(1, 0))
	if got := r.end(0); got.Packets != 1 {
		t.Errorf("--idle: %+v", got)
	}

	r = startRecv(t, recvCmd(t, "--count=5", "127.0.0.1:0"))
	r.Signal(syscall.SIGTERM)
	r.end(143)

	// Neither check has a figure for a stream that never began.
	for _, check := range [][]string{{"--sequence=rtp"}, {"--repeat=0", "--expect", capgen.Write(t, capgen.Numbered(1, 8))}} {
		r = startRecv(t, recvCmd(t, append(check, "127.0.0.1:0")...))
		r.Signal(syscall.SIGINT)
		r.end(3, "nothing arrived")
	}
}

func TestRecvCountsEveryDrop(t *testing.T) {
	r := startRecv(t, recvCmd(t, "--buffer-size=16k", "127.0.0.1:0"))
	r.Signal(syscall.SIGSTOP)
	r.feed("127.0.0.1", capgen.Numbered(2000, 1000))
	r.Signal(syscall.SIGINT)
	r.Signal(syscall.SIGCONT)
	if got := r.end(0); got.Dropped == 0 || got.Packets+got.Dropped != 2000 {
		t.Errorf("%+v", got)
	}
}

func TestRecvNamesTheSysctl(t *testing.T) {
	cmd := recvCmd(t, "--buffer-size=1GiB", "--duration=1ms", "127.0.0.1:0")
	if os.Geteuid() == 0 { // root may have any size
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	}
	testenv.Run(t, cmd).Expect(3, "net.core.rmem_max=1073741824")
}

func TestRecvRecordsAndServesMetrics(t *testing.T) {
	name := filepath.Join(t.TempDir(), "out.pcap")
	datagrams := capgen.Numbered(50, 333)
	r := startRecv(t, recvCmd(t, "--write", name, "--metrics=0", "--sequence=u64le@0", "127.0.0.1:0"))
	r.feed("127.0.0.1", datagrams)
	var page []byte
	for deadline := time.Now().Add(time.Minute); !strings.Contains(string(page), "\nudpreplay_recv_packets_total 50\n"); {
		response, err := http.Get(r.find(`(http://127\.0\.0\.1:\S+)`))
		testenv.Must(t, err)
		page, _ = io.ReadAll(response.Body)
		_ = response.Body.Close()
		if time.Now().After(deadline) || !strings.Contains(string(page), "\nudpreplay_recv_missing 0\n") {
			t.Fatalf("the metrics are:\n%s", page)
		}
	}
	r.Signal(syscall.SIGINT)
	if got := r.end(0); got.Written != 50 {
		t.Errorf("%+v", got)
	}

	testenv.Run(t, recvCmd(t, "--write", name, "127.0.0.1:0")).Expect(1, "--force")
	testenv.Run(t, recvCmd(t, "--write", name, "--force", "--expect", name, "127.0.0.1:0")).Expect(2, "would replace")
	capture, err := pcap.Open(pcap.Options{}, name)
	testenv.Must(t, err)
	_, err = capture.Read(t.Context(), func(d *pcap.Datagram) error {
		if !slices.Equal(d.Payload, datagrams[0].Payload) || d.Dst.String() != r.find(`listening on (\S+)`) ||
			time.Since(d.Time).Abs() > time.Hour {
			t.Errorf("recorded %v", d)
		}
		datagrams = datagrams[1:]
		return nil
	})
	if err != nil || len(datagrams) > 0 {
		t.Errorf("%d datagrams are not in the file: %v", len(datagrams), err)
	}
}

func TestRecvFailsOnAFullDisk(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	folder := t.TempDir()
	testenv.Must(t, syscall.Mount("tmpfs", folder, "tmpfs", 0, "size=64k"))
	t.Cleanup(func() { _ = syscall.Unmount(folder, syscall.MNT_DETACH) })
	r := startRecv(t, recvCmd(t, "--write", filepath.Join(folder, "out.pcap"), "127.0.0.1:0"))
	r.feed("127.0.0.1", capgen.Numbered(80, 1000))
	if got := r.end(1, "no space left"); got.Written != 61 {
		t.Errorf("%+v", got)
	}
}

func TestRecvRefusesBadUsage(t *testing.T) {
	for _, args := range []string{
		"", "70000", "--repeat 2 127.0.0.1:0", "--mode xdp 127.0.0.1:0", "--depth 16 127.0.0.1:0", "--ibv --depth=0 127.0.0.1:0",
		"--rdma 127.0.0.1:0 7148", "--rdma 127.0.0.1:0 --ibv", "--rdma 127.0.0.1:99999", "--sequence nonsense 127.0.0.1:0",
		"--sequence rtp --expect x 127.0.0.1:0", "--metrics 127.0.0.1+1:0 127.0.0.1:0", "--write - --rotate 1M 127.0.0.1:0",
		"--write x --keep 2 127.0.0.1:0", "--write x --rotate 100 127.0.0.1:0", "--write= 127.0.0.1:0",
		"--write /dev/stdout 127.0.0.1:0", "--force 127.0.0.1:0",
	} {
		testenv.Run(t, recvCmd(t, strings.Fields(args)...)).Expect(2)
	}
}
