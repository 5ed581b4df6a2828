package ibv

import (
	"errors"
	"fmt"
	"io/fs"
	"math/bits"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Port is the state of one port of a device at one moment.
type Port struct {
	Number        int
	State         PortState
	Ethernet      bool // else InfiniBand, or a network of its own such as EFA
	Connectable   bool // InfiniBand or RoCE, where [QP.Connect] works; iWARP and EFA are neither
	NeedsGID      bool // a LID alone cannot address a peer
	LID           uint16
	MTU           int     // bytes in a packet of a reliable QP; frames follow the interface's MTU
	BitsPerSecond float64 // 0 if unknown
	GIDs          []GID   // the entries in use; none if RoCE is off

	// Interfaces names the network interfaces of this network namespace that use
	// the port: its own first, then those stacked on it that have GIDs, such as VLANs.
	Interfaces []string
}

// A PortState is the logical state of a port.
type PortState int

// PortActive is the one state in which a port carries traffic.
const PortActive PortState = 4

func (s PortState) String() string {
	return nameOf(int(s), "state", []string{1: "down", 2: "initializing", 3: "armed", 4: "active", 5: "deferred"})
}

// A GID is an address of a port.
type GID struct {
	Index          int
	Addr           netip.Addr // always 16 bytes: RoCE maps IPv4 addresses into IPv6
	Type           GIDType
	InterfaceIndex int // 0 if it has no network interface
}

// A GIDType is the protocol that a GID speaks.
type GIDType int

// The types of GID.
const (
	GIDInfiniBand GIDType = iota
	GIDRoCEv1
	GIDRoCEv2
)

func (t GIDType) String() string {
	return nameOf(int(t), "type", []string{"InfiniBand", "RoCE v1", "RoCE v2"})
}

func nameOf(value int, kind string, names []string) string {
	if value >= 0 && value < len(names) && names[value] != "" {
		return names[value]
	}
	return fmt.Sprint(kind, " ", value)
}

// Lanes and their speeds, by the codes in struct ibv_port_attr.
var (
	lanesOfWidth = map[uint8]float64{1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
	laneGbps     = map[uint32]float64{1: 2.5, 2: 5, 4: 10, 8: 10, 16: 14, 32: 25, 64: 50, 128: 100, 256: 200}
)

// Port queries a port, numbered from 1.
func (d *Device) Port(number int) (Port, error) {
	step := fmt.Sprintf("query port %d of %s", number, d.name)
	if number < 1 || number > d.attributes.Ports {
		return Port{}, failed(step, unix.EINVAL)
	}
	var attr struct {
		cPortAttr
		activeSpeedEx uint32 // libraries from before this field leave it 0
	}
	err := call(d.extension(extQueryPort), d.context, uintptr(number), uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr))
	if err != nil {
		return Port{}, failed(step, err)
	}
	port := Port{
		Number:        number,
		State:         PortState(attr.state),
		Ethernet:      attr.linkLayer == linkLayerEthernet,
		Connectable:   d.transport == transportIB,
		NeedsGID:      attr.linkLayer == linkLayerEthernet || attr.flags&qpfGRHRequired != 0,
		LID:           attr.lid,
		MTU:           mtuBytes(attr.activeMTU),
		BitsPerSecond: 1e9 * lanesOfWidth[attr.activeWidth] * laneGbps[max(uint32(attr.activeSpeed), attr.activeSpeedEx)],
	}
	if port.GIDs, err = d.gids(number, int(attr.gidTblLen)); err != nil {
		return Port{}, failed(step, err)
	}
	port.Interfaces = d.interfaces(port)
	return port, nil
}

// mtuBytes decodes enum ibv_mtu.
func mtuBytes(code int32) int {
	if code < mtu256 || code > mtu4096 {
		return 0
	}
	return 256 << (code - mtu256)
}

func (d *Device) gids(port, tableLength int) ([]GID, error) {
	var gids []GID
	var entry cGIDEntry
	for index := range tableLength {
		err := call(lib.queryGIDEx, d.context, uintptr(port), uintptr(index), uintptr(unsafe.Pointer(&entry)), 0, unsafe.Sizeof(entry))
		switch {
		case err == nil:
			gids = append(gids, GID{index, netip.AddrFrom16(entry.gid), GIDType(entry.gidType), int(entry.ndevIfindex)})
		case errors.Is(err, unix.ENODATA): // an unused entry
		case errors.Is(err, unix.ENODEV): // its interface is in another network namespace
		default:
			return nil, err
		}
	}
	return gids, nil
}

// pkeyIndex finds a partition in the port's table, as a full member or else a limited one.
func (d *Device) pkeyIndex(port uint8, key uint16) (uint16, error) {
	const fullMember = 0x8000
	for _, member := range []uint16{key | fullMember, key &^ fullMember} {
		result, _ := withErrno(lib.getPKeyIndex, []uintptr{d.context, uintptr(port), uintptr(bits.ReverseBytes16(member))})
		if index := int32(result); index >= 0 && lib.getPKeyIndex != 0 {
			return uint16(index), nil
		}
	}
	return 0, fmt.Errorf("port %d is not in the partition %#04x: see the subnet manager's settings", port, key)
}

// ReceiveDrops returns how many packets the port has dropped because a QP had no
// receive posted (the out_of_buffer counter of mlx5). It covers all the port's
// QPs, in any process, wraps at 32 bits, and may be 10 ms old, since the kernel
// caches it. Without such a counter the error matches [errors.ErrUnsupported].
func (d *Device) ReceiveDrops(port int) (uint32, error) {
	drops, err := d.readNumber(fmt.Sprintf("ports/%d/hw_counters/out_of_buffer", port))
	if errors.Is(err, fs.ErrNotExist) {
		err = unsupported("the device has no out_of_buffer counter")
	}
	return uint32(drops), failed("count the drops of "+d.name, err)
}
