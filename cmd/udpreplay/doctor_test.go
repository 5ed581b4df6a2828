package main

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/internal/doctor"
	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/emulation"
	"github.com/udpreplay/udpreplay/internal/testing/fakeverbs"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// expectDoctor checks that the text holds each part, however it is spaced, and returns the JSON.
func expectDoctor(t *testing.T, doctorWith func(flags ...string) *exec.Cmd, parts ...string) (report doctor.Report) {
	t.Helper()
	text := testenv.Run(t, doctorWith()).Expect(0).Stdout
	t.Log("\n" + text)
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("the report lacks %q", part)
		}
	}
	testenv.Run(t, doctorWith("--json")).Expect(0).Summary(&report)
	if !strings.HasSuffix(text, "\n"+report.Choice.Text+"\n") {
		t.Errorf("the last line is not %q", report.Choice.Text)
	}
	return report
}

func TestDoctorAgreesWithIbv(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	testenv.NewLink(t, 0, 9000)
	testenv.NewLink(t, 1, 1500)
	unplugged, err := netlink.LinkByName(testenv.NewLink(t, 2, 9000).Near.Name)
	testenv.Must(t, err)
	testenv.Must(t, netlink.LinkSetDown(unplugged))
	cards := func(devices ...card.Device) *emulation.Host { return card.New(t, card.Options{Devices: devices}) }
	others := func(devices ...fakeverbs.Device) *emulation.Host {
		return fakeverbs.New(t, fakeverbs.Options{Devices: devices})
	}
	type (
		mlx5  = card.Device
		other = fakeverbs.Device
	)
	for name, c := range map[string]struct {
		host    *emulation.Host // nil has no library
		via     string
		backend string
		parts   []string
	}{
		"healthy": {cards(mlx5{}), "", "ibv", []string{"libibverbs.so.1.", "ok direct queues",
			"(near0) with direct queues", "mlx5_0 port 1 (near0) ok link up, Ethernet, 100 Gb/s", "ok MTU 9000",
			"ok raw-packet QP", "ok hardware pacing 1 kb/s to 100 Gb/s", "ok hardware timestamps a clock of 156.2 MHz", "ok reliable QPs"}},
		"plain card": {card.New(t, card.Options{NoPacing: true, NoTimestamps: true}), "",
			"ibv", []string{"note hardware pacing none", "note hardware timestamps none"}},
		"EPERM": {cards(mlx5{RawQPError: syscall.EPERM}), "", "socket",
			[]string{"WARN raw-packet QP not permitted despite CAP_NET_RAW"}},
		"EOPNOTSUPP": {others(other{}), "", "socket", []string{"WARN raw-packet QP this device has none"}},
		"InfiniBand": {others(other{Fabric: fakeverbs.InfiniBand}), "", "socket", []string{"none on InfiniBand", "ok reliable QPs"}},
		"no library": {nil, "", "socket", []string{"WARN library", "fix: sudo apt install libibverbs1"}},
		"no device": {fakeverbs.New(t, fakeverbs.Options{NoDevices: true}), "", "socket",
			[]string{"WARN devices none found fix: sudo apt install ibverbs-providers"}},
		"no kernel": {fakeverbs.New(t, fakeverbs.Options{NoKernelSupport: true}),
			"", "socket", []string{"fix: sudo modprobe ib_uverbs"}},
		"no memlock": {card.New(t, card.Options{MemlockBytes: 1}), "", "socket", []string{"cannot allocate memory fix: sudo prlimit"}},
		"RoCE off":   {cards(mlx5{RoCEOff: true}), "", "ibv", []string{"(near0)", "note reliable QPs RoCE is off", "enable_roce"}},
		"port down":  {cards(mlx5{PortDown: true}), "", "socket", []string{"WARN link down fix: sudo ip link set near0 up"}},
		"link down":  {cards(mlx5{Interface: "near2", PortDown: true}), "near2", "none", []string{"--ibv would fail: near2 is down."}},
		"two ports": {cards(mlx5{}, mlx5{}), "", "ibv",
			[]string{"on mlx5_0 port 1 (near0) with direct queues or mlx5_1 port 1 (near1) with direct queues, as the route"}},
		"second port": {cards(mlx5{}, mlx5{}), "near1", "ibv",
			[]string{"QP on mlx5_1 port 1 (near1)", "note MTU 1500", "fix: sudo ip link set near1 mtu 9000"}},
		"one of two":  {cards(mlx5{}, mlx5{RawQPError: syscall.EOPNOTSUPP}), "near1", "socket", []string{"this device has none"}},
		"other, down": {cards(mlx5{}), "near2", "none", []string{"Interface near2 WARN link down", "--ibv would fail: near2 is down."}},
		"IB down": {others(other{Fabric: fakeverbs.InfiniBand, PortDown: true}), "", "socket",
			[]string{"WARN link down: check the cable, and on InfiniBand the subnet manager"}},
		"IPoIB MTU":    {others(other{Fabric: fakeverbs.InfiniBand, Interface: "near1"}), "", "socket", []string{"ok MTU 1500"}},
		"other vendor": {others(other{RawQPs: true}), "", "ibv", []string{"note direct queues none", "with libibverbs calls"}},
		"EFA": {others(other{Fabric: fakeverbs.EFA}), "", "socket", []string{"up, a network of its own",
			"none: they need Ethernet; sockets and --mode xdp work without them note", "note reliable QPs none"}},
		"iWARP":      {others(other{Fabric: fakeverbs.IWARP}), "", "socket", []string{"has none; sockets and", "note reliable QPs none"}},
		"other link": {cards(mlx5{}), "near1", "socket", []string{"near1 belongs to none of mlx5_0", "Interface near1 ok link up"}},
	} {
		t.Run(name, func(t *testing.T) {
			nic := c.host
			command := func(args ...string) *exec.Cmd {
				if c.via != "" {
					args = append(args, "-i", c.via)
				}
				cmd := testenv.Udpreplay(t, args...)
				if nic != nil {
					return nic.Attach(cmd)
				}
				cmd.Env = append(cmd.Environ(), fakeverbs.NoLibrary(t))
				return cmd
			}
			report := expectDoctor(t, func(flags ...string) *exec.Cmd {
				return command(append([]string{"doctor"}, flags...)...)
			}, c.parts...)
			if nic != nil && nic.Report().Frames != 0 {
				t.Error("doctor sent frames")
			}

			far := map[string]string{"": "192.0.2.2", "near1": "198.51.100.2", "near2": "203.0.113.2"}[c.via]
			replayed := testenv.Run(t, command("--ibv", "--json", "--host", far, "--repeat", "1", "100"))
			did := replaySummary{Backend: "none"}
			if replayed.Status == 0 {
				replayed.Summary(&did)
			}
			if report.Choice.Backend != c.backend || did.Backend != c.backend {
				t.Errorf("doctor says %s and --ibv used %s, want %s:\n%s", report.Choice.Backend, did.Backend, c.backend, replayed.Stderr)
			}
			named := func(port string) bool { return strings.Contains(replayed.Stderr, "a raw-packet QP on "+port) }
			if c.backend == "ibv" && !slices.ContainsFunc(report.Choice.Ports, named) {
				t.Errorf("--ibv used none of %v:\n%s", report.Choice.Ports, replayed.Stderr)
			}
		})
	}
}

func TestDoctorAsOrdinaryUser(t *testing.T) {
	prlimit := testenv.Program(t, "prlimit", "util-linux")
	nic := card.New(t, card.Options{Devices: []card.Device{{Interface: "lo"}}}) // the user cannot make a QP
	report := expectDoctor(t, func(flags ...string) *exec.Cmd {
		cmd := exec.Command(prlimit, append([]string{"--memlock=65536", testenv.Binary(t), "doctor"}, flags...)...)
		cmd.Dir, cmd.Env = "/", nic.Env()
		if os.Geteuid() == 0 {
			const nobody = 65534
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		}
		return cmd
	}, "WARN CAP_NET_RAW missing", "the device may have them fix: sudo setcap cap_net_raw+ep "+testenv.Binary(t),
		"WARN memlock limit 64 KiB", "fix: sudo prlimit", "huge pages", "ok UDP GSO")
	if report.NetRaw || report.XDP || report.MemlockBytes == nil || *report.MemlockBytes != 65536 || report.Ports[0].RawQP {
		t.Errorf("%+v", report)
	}
	for name, got := range map[string]int{"rmem_max": report.ReceiveBufferBytes, "wmem_max": report.SendBufferBytes} {
		// Old kernels show these only in the first network namespace.
		want, err := os.ReadFile("/proc/sys/net/core/" + name)
		if err == nil && strings.TrimSpace(string(want)) != strconv.Itoa(got) && got < 1<<30-1 {
			t.Errorf("%s is %s, and doctor says %d", name, want, got)
		}
	}
}

// With a limit of 0 the kernel answers EPERM, as it does without CAP_NET_RAW.
func TestDoctorBlamesAMemlockLimitOfZero(t *testing.T) {
	prlimit := testenv.Program(t, "prlimit", "util-linux")
	setpriv := testenv.Program(t, "setpriv", "util-linux")
	if isolatedLink(t) == nil {
		return
	}
	nic := card.New(t, card.Options{})
	expectDoctor(t, func(flags ...string) *exec.Cmd {
		return nic.Attach(exec.Command(prlimit,
			append([]string{"--memlock=0", setpriv, "--bounding-set=-ipc_lock", testenv.Binary(t), "doctor"}, flags...)...))
	}, "WARN raw-packet QP create a completion queue on mlx5_0: operation not permitted fix: sudo prlimit")
}

func TestDoctorWithoutSysDoesNotKnowOfHugePages(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	testenv.Must(t, syscall.Mount("tmpfs", "/sys", "tmpfs", 0, ""))
	for _, want := range []string{"unknown", "never"} {
		report := expectDoctor(t, func(flags ...string) *exec.Cmd {
			cmd := testenv.Udpreplay(t, append([]string{"doctor"}, flags...)...)
			cmd.Env = append(os.Environ(), fakeverbs.NoLibrary(t))
			return cmd
		})
		for _, check := range report.Checks {
			off := strings.Contains(check.Detail, "transparent ones are off")
			if check.Name == "huge pages" && off != (want == "never" && !report.HugePages) {
				t.Errorf("where they are %s, it says %q", want, check.Detail)
			}
		}
		if report.TransparentHugePages != want {
			t.Errorf("transparent_huge_pages is %q, want %q", report.TransparentHugePages, want)
		}
		testenv.Must(t, os.MkdirAll("/sys/kernel/mm", 0o755)) // as a kernel that was built without them has
	}
}

func TestDoctorSeesMulticastLoopbackAndAProviderThatDiffers(t *testing.T) {
	if isolatedLink(t) == nil {
		return
	}
	const folder = "/sys/class/net/near0/settings"
	testenv.Must(t, syscall.Mount("tmpfs", "/sys/class/net", "tmpfs", 0, ""))
	testenv.Must(t, os.MkdirAll(folder, 0o755))
	t.Setenv("MLX5_QP_SIGNATURE", "1")
	nic := card.New(t, card.Options{})
	for setting, line := range map[string]string{"OFF": "WARN multicast loopback on", "ON": "ok multicast loopback off"} {
		testenv.Must(t, os.WriteFile(folder+"/force_local_lb_disable", []byte("Force local loopback disable is "+setting+"\n"), 0o644))
		report := expectDoctor(t, func(flags ...string) *exec.Cmd {
			return nic.Attach(testenv.Udpreplay(t, append([]string{"doctor"}, flags...)...))
		},
			line, "WARN direct queues libibverbs calls are used", "(near0) with libibverbs calls")
		if report.Ports[0].Direct {
			t.Error("direct_queues is true")
		}
	}
}

func TestDoctorBlamesAnOldLibrary(t *testing.T) {
	folder := t.TempDir()
	testenv.Run(t, exec.Command(testenv.Program(t, "gcc", "gcc"), "-shared", "-xc", os.DevNull, "-o", folder+"/libibverbs.so.1")).Expect(0)
	t.Setenv("LD_LIBRARY_PATH", folder)
	report := expectDoctor(t, func(flags ...string) *exec.Cmd { return testenv.Udpreplay(t, append([]string{"doctor"}, flags...)...) },
		"WARN library load libibverbs: the library lacks", "rdma-core 32", "the verbs library is not loaded")
	if report.Library != "" {
		t.Errorf("verbs_library is %q", report.Library)
	}
}

func TestDoctorSeesAQueueThatStopsGSO(t *testing.T) {
	tc := testenv.Program(t, "tc", "iproute2")
	if !testenv.Isolate(t) {
		return
	}
	near := testenv.NewLink(t, 0, 9000).Near.Name
	if exec.Command(tc, "qdisc", "add", "dev", near, "root", "tbf", "rate", "1gbit", "burst", "64k", "limit", "1m").Run() != nil {
		testenv.Missing(t, "the tbf queueing discipline")
	}
	t.Setenv("LD_LIBRARY_PATH", strings.TrimPrefix(fakeverbs.NoLibrary(t), "LD_LIBRARY_PATH="))
	doctorWith := func(flags ...string) *exec.Cmd {
		return testenv.Udpreplay(t, append([]string{"doctor", "-q", "-i", near}, flags...)...)
	}
	if expectDoctor(t, doctorWith, "WARN queueing discipline tbf on near0",
		"WARN UDP GSO off on near0", "fix: sudo tc qdisc del dev near0 root").GSO {
		t.Error("gso is true")
	}
	testenv.Must(t, exec.Command(tc, "qdisc", "del", "dev", near, "root").Run())
	if !expectDoctor(t, doctorWith).GSO {
		t.Error("the fix did not help")
	}
}

func TestDoctorRefusesWhatItCannotExamine(t *testing.T) {
	testenv.Run(t, testenv.Udpreplay(t, "doctor", "eth0")).Expect(exitUsage, "--interface")
	testenv.Run(t, testenv.Udpreplay(t, "doctor", "-i", "absent0")).Expect(exitFailed, `no interface "absent0"`)
}
