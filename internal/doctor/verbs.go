package doctor

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/rdma/mlx5"
)

// A Port is a port of an RDMA device.
type Port struct {
	Device     string  `json:"device"`
	Number     int     `json:"port"` // 0 if the device would not open
	Firmware   string  `json:"firmware"`
	Interface  string  `json:"interface"`
	Active     bool    `json:"active"`
	Mbps       float64 `json:"link_mbps"`
	MTU        int     `json:"mtu"` // the interface's
	NUMANode   int     `json:"numa_node"`
	RawQP      bool    `json:"raw_qp"`
	Direct     bool    `json:"direct_queues"`
	Pacing     bool    `json:"hardware_pacing"`
	Timestamps bool    `json:"hardware_timestamps"`
	Reliable   bool    `json:"rdma"` // it has an address for reliable QPs
}

func (r *Report) examineVerbs(via *route.Interface) {
	ports, err := route.RDMAPorts()
	library, devices := r.topic("Verbs", "library"), r.topic("Verbs", "devices")
	if verbs, ok := errors.AsType[*ibv.Error](err); ok && verbs.Step == "load libibverbs" {
		library.failed(err)
		return
	}
	r.Library = loadedLibrary()
	library.okf("%s", r.Library)
	if err != nil {
		devices.failed(err)
		return
	}
	all := route.PortNames(ports)
	ports = slices.DeleteFunc(ports, func(p route.RDMAPort) bool { return via != nil && p.Number > 0 && !p.Carries(via) })
	if via != nil && len(ports) == 0 {
		devices.addf(Warn, "", "%s belongs to none of %s", via.Name, all)
		return
	}
	devices.okf("%s", all)
	for i := range ports {
		r.examinePort(&ports[i], via)
	}
}

// loadedLibrary is the file that the loader chose. Its name holds the version.
func loadedLibrary() string {
	for line := range strings.Lines(readText("/proc/self/maps")) {
		if _, path, _ := strings.Cut(strings.TrimSpace(line), "/"); strings.HasPrefix(filepath.Base(path), "libibverbs.so") {
			return "/" + path
		}
	}
	return "libibverbs.so.1" // /proc is not mounted
}

// failed adds an error of package ibv, with its advice made into a command where there is one.
func (t topic) failed(err error) {
	var verbs *ibv.Error
	if !errors.As(err, &verbs) {
		t.addf(Warn, "", "%v", err)
		return
	}
	switch cause := verbs.Err.Error(); {
	case strings.HasPrefix(cause, "no library"):
		t.addf(Warn, "sudo apt install libibverbs1 ibverbs-providers  # or: dnf install libibverbs", "%s", cause)
	case cause == "no device":
		t.addf(Warn, "sudo apt install ibverbs-providers && sudo modprobe mlx5_ib  # or your card's driver", "none found")
	case errors.Is(err, unix.ENOSYS):
		t.addf(Warn, verbs.Fix, "none: the kernel's RDMA support is not loaded")
	case cannotPin(err):
		t.addf(Warn, liftMemlock, "%s: %s", verbs.Step, cause)
	case strings.Contains(verbs.Fix, "/dev/infiniband"):
		t.addf(Warn, "sudo chmod a+rw /dev/infiniband/uverbs*  # for a container: --device /dev/infiniband", "%s: %s", verbs.Step, cause)
	default:
		t.addf(Warn, "", "%v", err)
	}
}

// cannotPin reports whether the memlock limit is to blame. One of 0 gives EPERM.
func cannotPin(err error) bool {
	verbs, ok := errors.AsType[*ibv.Error](err)
	return errors.Is(err, unix.ENOMEM) || ok && strings.Contains(verbs.Fix, "memlock")
}

func (r *Report) examinePort(p *route.RDMAPort, via *route.Interface) {
	section := p.String()
	if p.Number == 0 {
		r.Ports = append(r.Ports, Port{Device: p.Device, NUMANode: -1})
		r.topic(section, "device").failed(p.NoRawQP)
		return
	}
	port := Port{
		Device: p.Device, Number: p.Number, Firmware: p.Firmware, Active: p.State == ibv.PortActive,
		Mbps: p.BitsPerSecond / 1e6, NUMANode: p.NUMANode, RawQP: p.NoRawQP == nil,
		Pacing: p.MaxRateKbps > 0, Timestamps: p.Clock.KHz > 0, Reliable: p.Connectable && (len(p.GIDs) > 0 || !p.NeedsGID),
	}
	link := interfaceOf(p, via)
	kind, advice := "Ethernet", "check the cable"
	switch {
	case !p.Ethernet && p.Connectable:
		kind, advice = "InfiniBand", "check the cable, and on InfiniBand the subnet manager"
	case !p.Ethernet:
		kind = "a network of its own"
	}
	tied := link != nil && p.Ethernet // an InfiniBand port works without its IPoIB interface
	switch state := r.topic(section, "link"); {
	case port.Active && (!tied || link.Up):
		state.okf("up, %s, %s, firmware %s", kind, speed(p.BitsPerSecond), p.Firmware)
	case !tied:
		state.addf(Warn, "", "%v: %s", p.State, advice)
	default:
		state.down(link)
	}
	if link != nil {
		port.Interface, port.MTU = link.Name, link.MTU
		if mtu := r.topic(section, "MTU"); tied {
			mtu.mtu(link)
		} else {
			mtu.okf("%d", link.MTU)
		}
	}
	if tied {
		r.topic(section, "queueing discipline").queueing(link)
		r.topic(section, "AF_XDP zero-copy").zeroCopy(link)
	}
	r.topic(section, "NUMA node").node(p.NUMANode)
	r.topic(section, "raw-packet QP").rawQP(p)
	if port.RawQP {
		port.Direct = r.topic(section, "direct queues").direct(p)
		r.topic(section, "multicast loopback").loopback(p.Interfaces[0])
	}
	if pacing := r.topic(section, "hardware pacing"); port.Pacing {
		pacing.okf("%s to %s", speed(float64(max(p.MinRateKbps, 1))*1e3), speed(float64(p.MaxRateKbps)*1e3))
	} else {
		pacing.addf(Note, "", "none: software keeps the rate")
	}
	if stamps := r.topic(section, "hardware timestamps"); port.Timestamps {
		stamps.okf("a clock of %s", units.Rate(float64(p.Clock.KHz)*1e3, "Hz"))
	} else {
		stamps.addf(Note, "", "none: recv reads the host's clock")
	}
	if reliable := r.topic(section, "reliable QPs"); port.Reliable {
		reliable.okf("the port has an address for --rdma")
	} else if !p.Connectable {
		reliable.addf(Note, "", "none that udpreplay can connect: --rdma needs InfiniBand or RoCE, and copy and ping use TCP")
	} else {
		reliable.addf(Note, enableRoCE(p.Device), "RoCE is off, so no --rdma; --ibv does not need it")
	}
	r.Ports = append(r.Ports, port)
}

// interfaceOf is the interface by which frames would enter the port, or nil.
func interfaceOf(p *route.RDMAPort, via *route.Interface) *route.Interface {
	if via == nil && len(p.Interfaces) > 0 {
		via, _ = route.ByName(p.Interfaces[0]) // it may be in another namespace
	}
	return via
}

func (t topic) rawQP(p *route.RDMAPort) {
	switch err := p.NoRawQP; {
	case err == nil:
		t.okf("one was created")
	case !p.Ethernet && !p.Connectable:
		t.addf(Warn, "", "none: they need Ethernet; sockets and --mode xdp work without them")
	case !p.Ethernet:
		t.addf(Warn, "sudo mlxconfig -d "+quote(p.Device)+" set LINK_TYPE_P1=ETH  # ConnectX; P2 for its second socket; then reboot",
			"none on InfiniBand: they need Ethernet; --rdma works without them")
	case cannotPin(err):
		t.failed(err)
	case errors.Is(err, unix.EPERM) && capable(unix.CAP_NET_RAW):
		t.addf(Warn, "", "not permitted despite CAP_NET_RAW: run outside any rootless container")
	case errors.Is(err, unix.EPERM): // the kernel checks this before it asks the driver
		t.addf(Warn, grantNetRaw(), "not permitted without CAP_NET_RAW; the device may have them")
	case errors.Is(err, errors.ErrUnsupported) && !p.Connectable:
		t.addf(Warn, "", "this device has none; sockets and --mode xdp work without them")
	case errors.Is(err, errors.ErrUnsupported):
		t.addf(Warn, "", "this device has none; --rdma and --mode xdp work without them")
	default:
		t.failed(err)
	}
}

// direct reports whether the port has direct queues.
func (t topic) direct(p *route.RDMAPort) bool {
	_, err := mlx5.Check(p.Device, p.Number)
	switch {
	case err == nil:
		t.okf("they agree with the provider; --no-direct uses libibverbs calls instead")
	case errors.Is(err, errors.ErrUnsupported):
		t.addf(Note, "", "none, so libibverbs calls are used: %v", err)
	default:
		t.addf(Warn, "", "libibverbs calls are used, since %v", err)
	}
	return err == nil
}

// loopback adds a line only where the driver has the setting, as NVIDIA's own does.
func (t topic) loopback(link string) {
	setting := "/sys/class/net/" + link + "/settings/force_local_lb_disable"
	switch text := readText(setting); { // such as "Force local loopback disable is OFF"
	case strings.HasSuffix(text, "ON"):
		t.okf("off: receivers on this port do not hear its multicast")
	case text != "":
		t.addf(Warn, "echo 1 | sudo tee "+quote(setting), "on: the card copies sent multicast back to this host, which can slow sending")
	}
}

func enableRoCE(device string) string {
	bus := "ADDRESS"
	if path, err := filepath.EvalSymlinks("/sys/class/infiniband/" + device + "/device"); err == nil {
		bus = filepath.Base(path)
	}
	return fmt.Sprintf(
		"sudo devlink dev param set pci/%s name enable_roce value true cmode driverinit && sudo devlink dev reload pci/%[1]s", bus)
}
