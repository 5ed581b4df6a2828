package ibv

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Flow picks UDP packets by their destination.
type Flow struct {
	MAC         net.HardwareAddr // nil matches any, which older cards refuse
	Destination netip.AddrPort   // 0.0.0.0 or :: matches any address of its family, port 0 any port
	VLAN        uint16           // of an 802.1Q tag, which is not stripped; 0 matches any tag or none
}

// AddFlow steers matching frames to a raw-packet QP, and so away from the
// kernel's sockets. It joins no multicast group. Post receives first: a frame
// that finds none is dropped, and counted by [Device.ReceiveDrops].
func (qp *QP) AddFlow(flow Flow) error {
	step := fmt.Sprintf("steer %v to a QP on %s", flow.Destination, qp.device.name)
	if qp.handle == 0 {
		return failed(step, errClosed)
	}
	if !flow.Destination.IsValid() || flow.MAC != nil && len(flow.MAC) != 6 || flow.VLAN > vlanIDMask {
		return failed(step, unix.EINVAL)
	}
	handle, err := create(qp.device.extension(extCreateFlow), qp.handle, uintptr(flow.rule(qp.port)))
	if err != nil {
		return failed(step, err, grantNetRaw(), remedy{unix.EOPNOTSUPP, "this device has no flow steering, or it is turned off"})
	}
	qp.flows = append(qp.flows, handle)
	return nil
}

// RemoveFlows undoes every AddFlow, so that no more frames arrive.
func (qp *QP) RemoveFlows() error {
	for ; len(qp.flows) > 0; qp.flows = qp.flows[1:] {
		if err := destroy("remove a flow", qp.device.extension(extDestroyFlow), &qp.flows[0]); err != nil {
			return err
		}
	}
	return nil
}

const vlanIDMask = 0x0fff

// rule returns a struct ibv_flow_attr followed by its specifications.
func (f Flow) rule(port uint8) unsafe.Pointer {
	addr := f.Destination.Addr().Unmap()
	addrMask := bytes.Repeat([]byte{0xff}, 16)
	if addr.IsUnspecified() {
		addrMask = make([]byte, 16)
	}
	if addr.Is4() {
		return ruleOf(f, port, specOf(flowSpecIPv4, cIPv4Filter{dstIP: addr.As4()}, cIPv4Filter{dstIP: [4]byte(addrMask)}))
	}
	return ruleOf(f, port, specOf(flowSpecIPv6, cIPv6Filter{dstIP: addr.As16()}, cIPv6Filter{dstIP: [16]byte(addrMask)}))
}

func ruleOf[IP cIPv4Filter | cIPv6Filter](f Flow, port uint8, ip cFlowSpec[IP]) unsafe.Pointer {
	var eth, ethMask cEthFilter
	if f.MAC != nil {
		eth.dstMAC, ethMask.dstMAC = [6]byte(f.MAC), [6]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	}
	if f.VLAN != 0 {
		binary.BigEndian.PutUint16(eth.vlanTag[:], f.VLAN)
		binary.BigEndian.PutUint16(ethMask.vlanTag[:], vlanIDMask)
	}
	var udp, udpMask cUDPFilter
	if f.Destination.Port() != 0 {
		binary.BigEndian.PutUint16(udp.dstPort[:], f.Destination.Port())
		udpMask.dstPort = [2]byte{0xff, 0xff}
	}
	rule := &struct {
		attr cFlowAttr
		eth  cFlowSpec[cEthFilter] // first, since mlx5 looks only there to tell multicast
		ip   cFlowSpec[IP]
		udp  cFlowSpec[cUDPFilter]
	}{eth: specOf(flowSpecEth, eth, ethMask), ip: ip, udp: specOf(flowSpecUDP, udp, udpMask)}
	rule.attr = cFlowAttr{size: uint16(unsafe.Sizeof(*rule)), numOfSpecs: 3, port: port}
	return unsafe.Pointer(rule)
}

func specOf[Filter cEthFilter | cIPv4Filter | cIPv6Filter | cUDPFilter](kind uint32, value, mask Filter) cFlowSpec[Filter] {
	spec := cFlowSpec[Filter]{kind: kind, val: value, mask: mask}
	spec.size = uint16(unsafe.Sizeof(spec))
	return spec
}
