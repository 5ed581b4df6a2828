package main

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

// A backendRig is one back end on a link, with an ordinary socket at the far end.
type backendRig struct {
	*testing.T
	backend string
	args    []string
	card    card.Options
	link    *testenv.Link
	sink    *testenv.Sink
}

func (r *backendRig) framed() bool { return r.backend != "socket" }

func (r *backendRig) command(args ...string) *exec.Cmd {
	cmd := testenv.Udpreplay(r, slices.Concat(r.args, args)...)
	if r.backend == "ibv" {
		card.New(r, r.card).Attach(cmd)
	}
	return cmd
}

// play replays the datagrams, and returns the count that must then have arrived.
func (r *backendRig) play(datagrams []pcap.Datagram, count int, args ...string) []testenv.Arrival {
	r.Helper()
	return r.expect(r.command(append(args, capgen.Write(r, datagrams))...), 0, count)
}

func (r *backendRig) expect(cmd *exec.Cmd, status, count int, inStderr ...string) []testenv.Arrival {
	r.Helper()
	summary := replayJSON(r.T, cmd, status, inStderr...)
	if count < 0 {
		count = int(summary.Packets)
	}
	arrived, total := r.sink.Take(count), 0
	for _, a := range arrived {
		total += len(a.Payload)
	}
	if summary.Backend != r.backend || summary.Packets != uint64(count) || summary.Bytes != uint64(total) {
		r.Fatalf("%d packets of %d bytes arrived, but the summary is %+v", count, total, summary)
	}
	return arrived
}

// sized gives a numbered datagram of each size, for the far host.
func sized(sizes ...int) (datagrams []pcap.Datagram) {
	for i, size := range sizes {
		d := capgen.Nth(i, bytes.Repeat([]byte{byte(size)}, size))
		d.Dst = netip.MustParseAddrPort("192.0.2.2:7148")
		datagrams = append(datagrams, d)
	}
	return datagrams
}

// toGroups deals datagrams to the groups from 239.1.0.0 on.
func toGroups(datagrams []pcap.Datagram, groups int) []pcap.Datagram {
	for i := range datagrams {
		datagrams[i].Dst = netip.MustParseAddrPort(fmt.Sprintf("239.1.0.%d:7148", i%groups))
	}
	return datagrams
}

func expectEachGroup(t *testing.T, got []testenv.Arrival, want []pcap.Datagram) {
	t.Helper()
	slices.SortStableFunc(got, func(a, b testenv.Arrival) int { return a.Dst.Compare(b.Dst) })
	want = slices.Clone(want)
	slices.SortStableFunc(want, func(a, b pcap.Datagram) int { return a.Dst.Compare(b.Dst) })
	expectPayloads(t, got, want)
}

// backendSuite is what every back end must pass.
var backendSuite = map[string]func(r *backendRig){
	"sizes": func(r *backendRig) {
		datagrams := sized(0, 0, 1, 17, 18, 19, 100, 100, 99, 100, 1472, 1473, 4054, 4055, 8192, 8192, 8952)
		r.sink.NeedRoom(100 << 10)
		for _, host := range []string{r.link.Far.IPv4, r.link.Far.IPv6} {
			expectPayloads(r.T, r.play(datagrams, 2*len(datagrams), "--host", host, "--port", "7148", "--repeat", "2"), slices.Repeat(datagrams, 2))
		}
		expectPayloads(r.T, r.play(sized(8972), 1, "--use-destination"), sized(8972))
	},
	"destinations": func(r *backendRig) {
		for dst, src := range map[string]string{
			"192.0.2.2": "192.0.2.1", "239.1.0.3": "192.0.2.1", "192.0.2.255": "192.0.2.1", "255.255.255.255": "192.0.2.1",
			"2001:db8::2": "2001:db8::1", "ff05::3": "2001:db8::1", "ff02::1": "fe80::ff:fe00:1", "fe80::ff:fe00:2": "fe80::ff:fe00:1",
		} {
			addr := netip.MustParseAddr(dst)
			want := testenv.Arrival{Src: netip.AddrPortFrom(netip.MustParseAddr(src), 5000), Dst: netip.AddrPortFrom(addr, 7148), TTL: 64, TOS: 0xb8}
			if addr.IsMulticast() {
				want.TTL = 33
			}
			got := r.play(sized(10, 10), 2, "--host", dst, "--port", "7148", "-i", "near0", "--src-port", "5000", "--ttl", "33", "--tos", "0xb8")[1]
			if got.Src != want.Src || got.Dst != want.Dst || got.TTL != want.TTL || got.TOS != want.TOS {
				r.Errorf("%+v arrived, want %+v", got, want)
			}
		}
		if got := r.play(sized(10), 1, "--host", "239.1.0.3", "--port", "7148", "--bind", "192.0.2.1")[0]; got.TTL != 1 {
			r.Errorf("multicast has a TTL of %d by default", got.TTL)
		}
	},
	"both families in order": func(r *backendRig) {
		datagrams := sized(slices.Repeat([]int{50}, 40)...)
		for i := range datagrams {
			if i%5 < 2 {
				datagrams[i].Src, datagrams[i].Dst = netip.MustParseAddrPort("[2001:db8::9]:1"), netip.MustParseAddrPort("[2001:db8::2]:7148")
			}
		}
		expectPayloads(r.T, r.play(datagrams, 40, "--use-destination"), datagrams)
	},
	"gateway": func(r *backendRig) {
		r.link.AtFar(func() {
			far, err := netlink.LinkByName("lo")
			testenv.Must(r, err)
			addr, _ := netlink.ParseAddr("203.0.113.7/32")
			testenv.Must(r, netlink.AddrAdd(far, addr))
			testenv.Must(r, os.WriteFile("/proc/sys/net/ipv4/conf/all/arp_ignore", []byte("1"), 0)) // only the gateway answers
		})
		testenv.Must(r, netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP(r.link.Far.IPv4)}))
		expectPayloads(r.T, r.play(sized(10), 1, "--map", "192.0.2.2=203.0.113.7"), sized(10))
	},
	"short loop advances": func(r *backendRig) {
		sender := streamgen.Counter{Offset: 3, DataSize: 200}
		r.sink.NeedRoom(5000 * 400)
		got := r.play(sender.Datagrams(3), 4998, "--host", r.link.Far.IPv4, "--port", "7148", "--advance", "u64be@3", "--repeat", "1666")
		expectPayloads(r.T, got, sender.Datagrams(4998))
	},
	"paced": func(r *backendRig) {
		for _, rate := range [][]string{{"--pps", "2000"}, {"--mbps", "2", "--sw-pacing"}, {"--use-timestamps", "--speed", "2"}} {
			datagrams := sized(slices.Repeat([]int{125}, 40)...)
			summary := replayJSON(r.T, r.command(append(rate, "--use-destination", capgen.Write(r, datagrams))...), 0)
			start, err := time.Parse(time.RFC3339Nano, summary.StartTime)
			testenv.Must(r, err)
			got := r.sink.Take(40)
			expectPayloads(r.T, got, datagrams)
			for i, a := range got { // a busy host can only make a packet late, and a late start is made up slowly
				if due := time.Duration(i) * 500 * time.Microsecond; a.Time.Sub(start) < due*9/10-time.Millisecond {
					r.Fatalf("%v: packet %d is due after %v, and came after %v", rate, i, due, a.Time.Sub(start))
				}
			}
		}
	},
	"streamed": func(r *backendRig) {
		sender := streamgen.Counter{DataSize: 5000}
		r.sink.NeedRoom(10 << 20)
		capture := capgen.Write(r, sender.Datagrams(600))
		args := []string{"--host", r.link.Far.IPv4, "--port", "7148", "--memory", "2MiB"}
		got := r.expect(r.command(append(args, "--advance", "u64be@0", "--repeat", "3", capture)...), 0, 1800, "streamed")
		expectPayloads(r.T, got, sender.Datagrams(1800))

		content, err := os.ReadFile(capture)
		testenv.Must(r, err)
		piped := r.command(append(args, "-")...)
		piped.Stdin = bytes.NewReader(append(content, bytes.Repeat([]byte{0xff}, 100)...))
		expectPayloads(r.T, r.expect(piped, 1, 600, "standard input"), sender.Datagrams(600))

		if r.framed() {
			content, err = os.ReadFile(capgen.Write(r, append(sender.Datagrams(600), sized(9000)...)))
			testenv.Must(r, err)
			piped = r.command(append(args, "-")...)
			piped.Stdin = bytes.NewReader(content)
			got = r.expect(piped, 1, -1, "MTU of 9028")
			expectPayloads(r.T, got, sender.Datagrams(len(got)))
		}
	},
	"threads and regrouping": func(r *backendRig) {
		datagrams := toGroups(capgen.Numbered(1200, 100), 8)
		r.sink.NeedRoom(2400 * 400)
		got := r.play(datagrams, 2400, "--use-destination", "-i", "near0", "--threads", "2", "--regroup", "--repeat", "2", "--src-port", "5000")
		expectEachGroup(r.T, got, slices.Repeat(datagrams, 2))
	},
	"faults": func(r *backendRig) {
		datagrams := sized(10, 20, 30)
		got := r.play(datagrams, 120, "--use-destination", "--duplicate", "100%", "--repeat", "20")
		expectPayloads(r.T, got, slices.Repeat(pickDatagrams(datagrams, 0, 0, 1, 1, 2, 2), 20))
	},
	"faults on a timetable": func(r *backendRig) {
		capture := capgen.Write(r, streamgen.SPEAD{DataSize: 4000}.Datagrams(10))
		flags := []string{"--host", r.link.Far.IPv4, "--port", "7148", "--clone=engine=0-2", "--advance=spead:start=12345",
			"--pps=5000", "--burst=4", "--repeat=10", "--fault=engine=1,delay=10.1ms", "--fault=at=20ms,for=10ms,engine=0,silence",
			"--fault=share=20%,corrupt=truncate", "--fault=share=20%,corrupt=payload", capture}
		file := filepath.Join(r.TempDir(), "want.pcap")
		testenv.Run(r, testenv.Udpreplay(r, append(flags, "--write", file)...)).Expect(0)
		want := recordedDatagrams(r.T, file)
		r.sink.NeedRoom(4 << 20)
		expectPayloads(r.T, r.expect(r.command(flags...), 0, len(want)), want)
	},
	"unbuffered": func(r *backendRig) {
		datagrams := sized(slices.Repeat([]int{1000, 8000}, 20)...)
		cmd := r.command("--use-destination", "--unbuffered", "-")
		pipe, err := cmd.StdinPipe()
		testenv.Must(r, err)
		sender, writer := testenv.Start(r, cmd), capgen.NewWriter(pipe)
		for i := range datagrams {
			testenv.Must(r, errors.Join(writer.Write(&datagrams[i]), writer.Flush()))
			r.sink.Await(i + 1)
		}
		testenv.Must(r, pipe.Close())
		sender.Wait().Expect(0, "as they come")
		expectPayloads(r.T, r.sink.Take(len(datagrams)), datagrams)
	},
	"frames": func(r *backendRig) {
		datagrams := sized(10, 10)
		datagrams[0].Src, datagrams[1].Src = netip.MustParseAddrPort("192.0.2.77:1234"), netip.MustParseAddrPort("192.0.2.78:4321")
		for i, got := range r.play(datagrams, 2, "--use-destination", "--use-source") {
			if got.Src != datagrams[i].Src {
				r.Errorf("the source is %v, want %v", got.Src, datagrams[i].Src)
			}
		}
		if got := r.play(datagrams, 2, "--use-destination", "--bind", "192.0.2.78=192.0.2.9:99"); got[0].Src.Port() == 1234 || got[1].Src.String() != "192.0.2.9:99" {
			r.Errorf("the sources are %v and %v", got[0].Src, got[1].Src)
		}
		if !r.framed() {
			testenv.Run(r, r.command("--dst-mac", r.link.Far.MAC.String(), samplePath)).Expect(2)
			return
		}
		r.play(datagrams, 2, "--use-destination", "--dst-mac", r.link.Far.MAC.String())
		replayJSON(r.T, r.command("--use-destination", "--dst-mac", "02:00:00:00:09:09", capgen.Write(r, datagrams)), 0)
		testenv.Run(r, r.command("--use-destination", capgen.Write(r, sized(10, 8973, 9500, 10)))).Expect(1, "need an MTU of 9528", "near0 has 9000")
		testenv.Run(r, r.command("--host", "127.0.0.1", samplePath)).Expect(1, "loopback")
		testenv.Run(r, r.command("--host", "192.0.2.1", samplePath)).Expect(1, "this host's own")
		r.sink.Take(0)
	},
}

func TestEveryBackend(t *testing.T) {
	for name, rig := range map[string]backendRig{
		"gso":     {backend: "socket"},
		"plain":   {backend: "socket", args: []string{"--no-gso"}},
		"direct":  {backend: "ibv", args: []string{"--mode", "ibv"}},
		"inline":  {backend: "ibv", args: []string{"--mode", "ibv"}, card: card.Options{InlineHeaders: true}},
		"library": {backend: "ibv", args: []string{"--mode", "ibv", "--no-direct"}},
		"xdp":     {backend: "xdp", args: []string{"--mode", "xdp"}},
	} {
		for title, test := range backendSuite {
			t.Run(name+"/"+title, func(t *testing.T) {
				if !testenv.Isolate(t) {
					return
				}
				if rig.backend == "xdp" {
					testenv.NeedXDP(t)
				}
				rig.T, rig.link = t, testenv.NewLink(t, 0, 9000)
				rig.sink = rig.link.Listen(7148, "239.1.0.0", "239.1.0.1", "239.1.0.2", "239.1.0.3", "239.1.0.4", "239.1.0.5", "239.1.0.6", "239.1.0.7", "ff05::3")
				test(&rig)
			})
		}
	}
}

func TestXDPCountsNoFrameThatTheLinkDropped(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	testenv.NeedXDP(t)
	r := backendRig{T: t, backend: "xdp", args: []string{"--mode", "xdp"}, link: testenv.NewLink(t, 0, 9000)}
	r.sink = r.link.Listen(7148)
	r.link.AtFar(func() {
		far, err := netlink.LinkByName(r.link.Far.Name)
		testenv.Must(t, err)
		testenv.Must(t, netlink.LinkSetMTU(far, 1500))
	})
	r.expect(r.command("--use-destination", capgen.Write(t, sized(10, 20, 8000, 30))), 1, 2, "near0 dropped a frame", "copy mode")
	testenv.Run(t, r.command("--use-destination", "--threads", "200", capgen.Write(t, sized(10)))).Expect(1, "each thread needs a queue")
	testenv.Run(t, r.command(samplePath)).Expect(1, "--use-destination")
}
