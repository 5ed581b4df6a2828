//go:build !noverbs

package ibv_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/fakeverbs"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestNoLibrary(t *testing.T) {
	const inChild = "IBV_TEST_NO_LIBRARY"
	if os.Getenv(inChild) == "" {
		child := exec.Command(os.Args[0], "-test.v", "-test.run=^TestNoLibrary$")
		child.Env = append(os.Environ(), inChild+"=1", fakeverbs.NoLibrary(t))
		testenv.Run(t, child).Expect(0)
		return
	}
	_, err := ibv.Devices()
	expectError(t, err, errors.ErrUnsupported, "no library", "install libibverbs1")
}

func TestNoKernelSupportOrDevice(t *testing.T) {
	load(t, fakeverbs.Options{NoKernelSupport: true})
	_, err := ibv.Devices()
	expectError(t, err, errors.ErrUnsupported, "no kernel support", "modprobe ib_uverbs")

	load(t, fakeverbs.Options{NoDevices: true})
	_, err = ibv.Open("fake0")
	expectError(t, err, errors.ErrUnsupported, "no device", "ibverbs-providers")

	load(t, fakeverbs.Options{})
	_, err = ibv.Open("other")
	expectError(t, err, unix.ENODEV, "open other")
}

func TestAttributes(t *testing.T) {
	load(t, fakeverbs.Options{MaxDepth: 100, MaxCQDepth: 200, ClockKHz: 5, ClockMask: 63})
	expect(t, "attributes", own(ibv.Open("fake0"))(t).Attributes(), ibv.Attributes{
		Firmware: "1.0.fake", Ports: 1, MaxQueueDepth: 100, MaxCQDepth: 200,
		Clock: ibv.Clock{KHz: 5, Mask: 63},
	})
}

func TestAttributesOfACard(t *testing.T) {
	if nic, _ := onCard(t, card.Options{MaxDepth: 128, MaxRateKbps: 4}); nic == nil {
		return
	}
	expect(t, "attributes", own(ibv.Open("mlx5_0"))(t).Attributes(), ibv.Attributes{
		Firmware: "16.35.2000", Ports: 1, NUMANode: -1, MaxQueueDepth: 128, MaxCQDepth: 1<<22 - 1,
		MinRateKbps: 1, MaxRateKbps: 4, Clock: ibv.Clock{KHz: 156_250, Mask: 1<<63 - 1},
	})
}

func TestMissingFeaturesAreUnsupported(t *testing.T) {
	load(t, fakeverbs.Options{NoTimestamps: true})
	r := newRig(t, "fake0", false)
	expect(t, "rate", r.device.Attributes().MaxRateKbps, 0)
	expect(t, "clock", r.device.Attributes().Clock, ibv.Clock{})
	expectError(t, r.rawQP().SetRateLimit(ibv.RateLimit{Kbps: 1000}), errors.ErrUnsupported)
	_, err := r.device.NewCQ(ibv.CQConfig{Depth: 1, Waitable: true, Timestamps: true})
	expectError(t, err, errors.ErrUnsupported, "timestamps")
	_, err = r.device.Ticks()
	expectError(t, err, errors.ErrUnsupported)
	_, err = r.device.ReceiveDrops(1)
	expectError(t, err, errors.ErrUnsupported)
}

func TestPorts(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	link := testenv.NewLink(t, 0, 1500)
	testenv.NewLink(t, 1, 9000)
	load(t, fakeverbs.Options{Devices: []fakeverbs.Device{{}, {PortDown: true},
		{Fabric: fakeverbs.InfiniBand}, {Fabric: fakeverbs.IWARP, Interface: "near1"}, {Fabric: fakeverbs.EFA}}})
	names, err := ibv.Devices()
	testenv.Must(t, err)
	var ports []ibv.Port
	for i, want := range []string{
		"active true true true 0 1024 1e+11 [near0]",
		"down true true true 0 4096 1e+11 [near1]",
		"active false true false 3 4096 1e+11 []",
		"active true false true 0 4096 1e+11 [near1]",
		"active false false false 0 4096 1e+11 []",
	} {
		device := own(ibv.Open(names[i]))(t)
		p, err := device.Port(1)
		testenv.Must(t, err)
		expect(t, names[i], fmt.Sprint(p.State, p.Ethernet, p.Connectable, p.NeedsGID, p.LID, p.MTU, p.BitsPerSecond, p.Interfaces), want)
		ports = append(ports, p)
		_, err = device.Port(257)
		expectError(t, err, unix.EINVAL)
	}
	near, err := net.InterfaceByName(link.Near.Name)
	testenv.Must(t, err)
	want := ibv.GID{Index: 3, Addr: netip.MustParseAddr("::ffff:" + link.Near.IPv4), Type: ibv.GIDRoCEv2, InterfaceIndex: near.Index}
	if !slices.Contains(ports[0].GIDs, want) {
		t.Errorf("GIDs are %v", ports[0].GIDs)
	}
}

// A container's eth0 is not the host's, although sysfs has both under that name.
func TestInterfaceOfTheSameNameIsNotThePorts(t *testing.T) {
	for _, roceOff := range []bool{false, true} {
		t.Run(fmt.Sprint("RoCE off ", roceOff), func(t *testing.T) {
			if nic, _ := onCard(t, card.Options{Devices: []card.Device{{RoCEOff: roceOff}}}); nic == nil {
				return
			}
			device := own(ibv.Open("mlx5_0"))(t)
			interfaces := func() string {
				port, err := device.Port(1)
				testenv.Must(t, err)
				return fmt.Sprint(port.Interfaces)
			}
			expect(t, "interfaces", interfaces(), "[near0]")
			near, err := netlink.LinkByName("near0")
			testenv.Must(t, err)
			testenv.Must(t, netlink.LinkDel(near))
			testenv.Must(t, netlink.LinkAdd(&netlink.Veth{
				LinkAttrs: netlink.LinkAttrs{Name: "near0", Index: near.Attrs().Index}, PeerName: "other",
			}))
			expect(t, "interfaces with another near0", interfaces(), "[]")
		})
	}
}

func TestRefusedRawQPsNameTheFix(t *testing.T) {
	for errno, fix := range map[unix.Errno]string{unix.EPERM: "setcap cap_net_raw+ep /", unix.EOPNOTSUPP: "no raw-packet QPs"} {
		t.Run(errno.Error(), func(t *testing.T) {
			if nic, _ := onCard(t, card.Options{Devices: []card.Device{{RawQPError: errno}}}); nic == nil {
				return
			}
			r := newRig(t, "mlx5_0", false)
			_, err := r.pd.NewRawQP(r.config())
			expectError(t, err, errno, "raw-packet QP on mlx5_0", fix)
			expect(t, "unsupported", errors.Is(err, errors.ErrUnsupported), errno == unix.EOPNOTSUPP)
		})
	}
}

func TestMemlockErrorGivesTheLimit(t *testing.T) {
	nic, _ := onCard(t, card.Options{MemlockBytes: 64 << 10})
	if nic == nil {
		return
	}
	var before unix.Rlimit
	testenv.Must(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &before))
	testenv.Must(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 64 << 10, Max: before.Max}))
	defer func() { testenv.Must(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &before)) }()
	memory := mapped(t, 64<<10)
	pd := own(own(ibv.Open("mlx5_0"))(t).NewPD())(t)
	own(pd.Register(memory, ibv.ReadOnly))(t)
	_, err := pd.Register(memory[:1], ibv.ReadOnly)
	expectError(t, err, unix.ENOMEM, "register 1 KiB", "limit is 64 KiB", "ulimit -l")
	expect(t, "registered", nic.Report().RegisteredBytes, len(memory))
}

func TestSizesBeyondTheDeviceAreRefused(t *testing.T) {
	load(t, fakeverbs.Options{MaxDepth: 128, MaxCQDepth: 128})
	r := newRig(t, "fake0", false)
	for _, config := range []ibv.CQConfig{{}, {Depth: 129}, {Depth: 1, Batch: -1}} {
		_, err := r.device.NewCQ(config)
		expectError(t, err, unix.EINVAL)
	}
	for _, config := range []ibv.QPConfig{{SendDepth: 129}, {RecvDepth: -1},
		{Port: 2}, {InlineBytes: 5000}, {SendDepth: 128, InlineBytes: 64}} {
		config.RecvCQ = r.cq
		_, err := r.pd.NewRCQP(config)
		expectError(t, err, unix.EINVAL)
	}
}

func TestClosedObjects(t *testing.T) {
	for _, object := range []io.Closer{(*ibv.Device)(nil), (*ibv.PD)(nil), (*ibv.MR)(nil), (*ibv.CQ)(nil), (*ibv.QP)(nil)} {
		testenv.Must(t, object.Close())
	}
	load(t, fakeverbs.Options{})
	r := newRig(t, "fake0", false)
	qp := r.rawQP()
	testenv.Must(t, errors.Join(qp.Close(), r.cq.Close(), r.mr.Close(), r.pd.Close(), r.device.Close()))
	for name, err := range map[string]error{
		"PostSend": second(qp.PostSend(&r.sends[0])), "Abort": qp.Abort(), "SetRateLimit": qp.SetRateLimit(ibv.RateLimit{}),
		"AddFlow": qp.AddFlow(ibv.Flow{}), "Poll": second(r.cq.Poll()), "Wait": second(r.cq.Wait(0)),
		"Register": second(r.pd.Register(r.memory, ibv.ReadOnly)), "NewRawQP": second(r.pd.NewRawQP(r.config())),
		"NewPD": second(r.device.NewPD()), "NewCQ": second(r.device.NewCQ(ibv.CQConfig{Depth: 1})),
		"Port": second(r.device.Port(1)), "Ticks": second(r.device.Ticks()),
	} {
		if !errors.Is(err, os.ErrClosed) {
			t.Errorf("%s after Close: %v", name, err)
		}
	}
	_, _, err := r.device.NextEvent()
	expectError(t, err, os.ErrClosed)
}

func second[T any](_ T, err error) error { return err }
