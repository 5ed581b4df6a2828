package route

import (
	"encoding/binary"
	"fmt"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A Carrier is the state of an interface's link.
type Carrier struct {
	Up bool
	// Changes is a running count of the times that it came or went, which shows an outage between two looks.
	Changes uint32
}

// A CarrierProbe asks whether interfaces can carry packets. Unlike the netlink library it
// allocates nothing, so asking often brings no garbage collection upon a send loop.
type CarrierProbe struct {
	fd             int
	request, reply []byte
	link           *nl.IfInfomsg // within request
}

// NewCarrierProbe opens one, for use by one goroutine at a time.
func NewCarrierProbe() (*CarrierProbe, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("watch the link: %w", err)
	}
	const skipStatistics = 1 << 3 // RTEXT_FILTER_SKIP_STATS: some drivers ask their firmware for those
	request := nl.NewNetlinkRequest(unix.RTM_GETLINK, 0)
	request.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
	request.AddData(nl.NewRtAttr(unix.IFLA_EXT_MASK, nl.Uint32Attr(skipStatistics)))
	p := &CarrierProbe{fd: fd, request: request.Serialize(), reply: make([]byte, nl.RECEIVE_BUFFER_SIZE)}
	p.link = nl.DeserializeIfInfomsg(p.request[unix.SizeofNlMsghdr:])
	return p, nil
}

// Look asks about the interface with that index. One that is gone is not up.
func (p *CarrierProbe) Look(index int) (carrier Carrier) {
	const attributesAt = unix.SizeofNlMsghdr + unix.SizeofIfInfomsg
	p.link.Index = int32(index)
	if _, err := unix.Write(p.fd, p.request); err != nil {
		return carrier
	}
	n, err := unix.Read(p.fd, p.reply) // the kernel has answered during the write
	if err != nil || n < attributesAt || binary.NativeEndian.Uint16(p.reply[4:]) != unix.RTM_NEWLINK {
		return carrier
	}
	// The first flag follows the driver at once, and the second says that the kernel has started the queue.
	const up = unix.IFF_LOWER_UP | unix.IFF_RUNNING
	carrier.Up = nl.DeserializeIfInfomsg(p.reply[unix.SizeofNlMsghdr:]).Flags&up == up
	for at := attributesAt; at+unix.SizeofRtAttr+4 <= n; {
		length, kind := binary.NativeEndian.Uint16(p.reply[at:]), binary.NativeEndian.Uint16(p.reply[at+2:])
		if kind == unix.IFLA_CARRIER_CHANGES {
			carrier.Changes = binary.NativeEndian.Uint32(p.reply[at+unix.SizeofRtAttr:])
			break
		}
		at += max(int(length)+3, unix.SizeofRtAttr) &^ 3
	}
	return carrier
}

// Close releases its socket.
func (p *CarrierProbe) Close() { _ = unix.Close(p.fd) }
