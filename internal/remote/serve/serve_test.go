package serve_test

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/fakeverbs"
	"github.com/udpreplay/udpreplay/internal/testing/servetest"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// overTCP tries verbs as users' runs do, and finds no library.
var overTCP = servetest.Transport{Host: "127.0.0.1", Mode: "socket", Hardware: func(t testing.TB) servetest.Attach {
	return func(cmd *exec.Cmd) *exec.Cmd {
		cmd.Env = append(cmd.Environ(), fakeverbs.NoLibrary(t))
		return cmd
	}
}}

// onCard uses an emulated card, which fails the test if a rule of verbs is broken.
func onCard(options fakeverbs.Options) servetest.Transport {
	if options.Devices == nil {
		options.Devices = []fakeverbs.Device{{Interface: "lo"}}
	}
	return servetest.Transport{Host: "127.0.0.1", Mode: "ibv", Hardware: func(t testing.TB) servetest.Attach {
		return fakeverbs.New(t, options).Attach
	}}
}

func TestSuiteOverTCP(t *testing.T) { servetest.Run(t, overTCP) }

func TestSuiteOnStrictLibrary(t *testing.T) { servetest.Run(t, onCard(fakeverbs.Options{})) }

func TestInfiniBandAddressing(t *testing.T) {
	site := servetest.NewSite(t, onCard(fakeverbs.Options{Devices: []fakeverbs.Device{{PortDown: true}, {Fabric: fakeverbs.InfiniBand}}}))
	data := site.Source("a", 1<<20)
	site.Serve()
	site.StartCopy("a", "").Wait().Expect(0, "over RDMA, on fake1 port 1 (InfiniBand)")
	site.ExpectFile("a", data)
}

func TestPingClocks(t *testing.T) {
	for name, c := range map[string]struct {
		card  fakeverbs.Options
		clock string
	}{
		"timestamps": {fakeverbs.Options{}, "nic"},
		"none":       {fakeverbs.Options{NoTimestamps: true}, "monotonic"},
		"fast clock": {fakeverbs.Options{ClockKHz: 4e6, ClockStart: 1 << 62}, "nic"},
	} {
		t.Run(name, func(t *testing.T) {
			c.card.Latency = 2 * time.Millisecond
			site := servetest.NewSite(t, onCard(c.card))
			site.Serve()
			// The card holds the probe, and the reply too.
			if _, summary := site.ExpectAllAnswered(20); summary.Clock != c.clock || summary.Min < 2*c.card.Latency {
				t.Errorf("the summary is %+v", summary)
			}
		})
	}
}

// The counter wraps every 2.1 s, and some probe is nearly always under way.
func TestPingAcrossWrap(t *testing.T) {
	const latency = 20 * time.Millisecond
	site := servetest.NewSite(t, onCard(fakeverbs.Options{ClockKHz: 1e6, ClockMask: 1<<31 - 1, ClockStart: 1<<31 - 3e8, Latency: latency}))
	site.Serve()
	// A difference that is not masked would exceed the run's length.
	if _, summary := site.ExpectAllAnswered(80, "--interval", "10ms"); summary.Clock != "nic" || summary.Min < 2*latency {
		t.Errorf("the summary is %+v", summary)
	}
}

func TestProbesAreInlineWhenSmall(t *testing.T) {
	for size, inline := range map[string]bool{"64": true, "4096": false} {
		card := fakeverbs.New(t, fakeverbs.Options{Devices: []fakeverbs.Device{{Interface: "lo"}}})
		site := servetest.NewSite(t, servetest.Transport{Host: "127.0.0.1", Mode: "ibv", Hardware: func(testing.TB) servetest.Attach {
			return card.Attach
		}})
		site.Serve()
		site.ExpectAllAnswered(10, "--size", size)
		site.Server.Signal(syscall.SIGINT)
		site.Server.Wait().Expect(0)
		if report := card.Report(); (report.Inline >= 20) != inline || report.NotReady != 0 || report.Open != 0 {
			t.Errorf("--size %s: %+v", size, report)
		}
	}
}

func TestDevicesWithLittleInlineRoom(t *testing.T) {
	for _, most := range []int{101, 48, 1} {
		site := servetest.NewSite(t, onCard(fakeverbs.Options{MaxInline: most}))
		site.Serve()
		site.ExpectAllAnswered(3, "--mode", "ibv")
	}
}

func TestEachEndSetsItsTrafficClass(t *testing.T) {
	options := fakeverbs.Options{Devices: []fakeverbs.Device{{Interface: "lo"}}}
	server, client := fakeverbs.New(t, options), fakeverbs.New(t, options)
	site := servetest.NewSite(t, servetest.Transport{Host: "127.0.0.1", Mode: "ibv", Hardware: func(testing.TB) servetest.Attach {
		return server.Attach
	}})
	site.Source("a", 10)
	site.Serve("--tos", "106")
	site.Attach = client.Attach
	site.ExpectAllAnswered(1, "--tos", "8")
	pinged := client.Report().TrafficClass
	site.StartCopy("--tos", "0x20", "a", "").Wait().Expect(0)
	if served, copied := server.Report().TrafficClass, client.Report().TrafficClass; served != 106 || pinged != 8 || copied != 0x20 {
		t.Errorf("the classes of serve, ping and copy are %d, %d and %d", served, pinged, copied)
	}
}

func TestChoiceOfTransport(t *testing.T) {
	card := onCard(fakeverbs.Options{})
	for name, c := range map[string]struct {
		server, client servetest.Transport
		serverFlag     string
		says, forced   string // without a --mode, and with --mode ibv
	}{
		"client has none":  {card, overTCP, "", "over TCP, since", "libibverbs"},
		"server has none":  {overTCP, card, "", "the server does not use verbs", "libibverbs"},
		"server wants TCP": {card, card, "--mode=socket", "the server does not use verbs", "--mode socket"},
		"low memlock":      {card, onCard(fakeverbs.Options{MemlockBytes: 16 << 10}), "", "over TCP, since", "memlock"},
		"no way through":   {card, onCard(fakeverbs.Options{FailAt: 1}), "", "RDMA does not get through", "RDMA does not get through"},
		"iWARP": {card, onCard(fakeverbs.Options{Devices: []fakeverbs.Device{{Interface: "lo", Fabric: fakeverbs.IWARP}}}),
			"", "over TCP, since", "neither InfiniBand nor RoCE"},
		"EFA": {card, onCard(fakeverbs.Options{Devices: []fakeverbs.Device{{Fabric: fakeverbs.EFA}}}),
			"", "over TCP, since", "neither InfiniBand nor RoCE"},
		"other fabric": {card, onCard(fakeverbs.Options{Devices: []fakeverbs.Device{{Fabric: fakeverbs.InfiniBand}}}),
			"", "over TCP, since", "cannot reach InfiniBand"},
	} {
		t.Run(name, func(t *testing.T) {
			site := servetest.NewSite(t, c.server)
			site.Serve(strings.Fields(c.serverFlag)...)
			site.Attach, site.Mode = c.client.Hardware(t), "socket"
			site.Lines(site.StartPing("--count", "1", "--timeout", "1m").Wait().Expect(0, c.says))
			site.StartPing("--mode", "ibv").Wait().Expect(1, c.forced)
		})
	}
}

func TestServerCanInsistOnVerbs(t *testing.T) {
	site := servetest.NewSite(t, onCard(fakeverbs.Options{}))
	site.Serve("--mode", "ibv")
	site.StartPing("--mode", "socket").Wait().Expect(1, "the server runs with --mode ibv")
	site.ExpectAllAnswered(1)
}

func TestEndlessPingFailsWithoutAReply(t *testing.T) {
	site := servetest.NewSite(t, overTCP)
	site.Serve()
	client := site.StartPing("--count", "0", "--timeout", "1ns")
	client.Await(`"timed_out":true`)
	client.Signal(syscall.SIGINT)
	client.Wait().Expect(1, "no probe was answered")
}

func TestPoolIsBoundedAndRefills(t *testing.T) {
	site := servetest.NewSite(t, onCard(fakeverbs.Options{}))
	site.Source("a", 1<<20)
	site.Serve()
	largest := []string{"--size", "1MiB", "--batch", "8", "--interval", "1m"} // 22 MiB
	var holders []*testenv.Process
	for range 3 {
		holders = append(holders, site.StartPing(largest...))
		holders[len(holders)-1].Await("over RDMA")
	}
	site.StartPing(append(largest, "--mode", "ibv")...).Wait().Expect(1, "pool of registered buffers has no room")
	site.StartPing(append(largest, "--count", "1", "--timeout", "1m")...).Wait().Expect(0, "over TCP, since")
	site.StartCopy("a", "").Wait().Expect(0, "over RDMA") // its share is its own

	holders[0].Signal(syscall.SIGKILL)
	overVerbs := append(largest, "--mode", "ibv", "--count", "1", "--timeout", "1m")
	for deadline := time.Now().Add(time.Minute); site.StartPing(overVerbs...).Wait().Status != 0; {
		if time.Now().After(deadline) {
			t.Fatal("a dead peer's buffers never came back")
		}
	}
}
