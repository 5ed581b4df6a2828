package socket

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/route"
)

type option struct{ level, name, value int }

// listen binds a socket to endpoint, and returns the port that it got.
// shared lets other sockets have that port too.
func listen(endpoint netip.AddrPort, config *Config, shared bool) (fd int, port uint16, err error) {
	addr := endpoint.Addr()
	if !addr.IsValid() {
		addr = netip.IPv6Unspecified()
	}
	fd, err = open(addr)
	if errors.Is(err, unix.EAFNOSUPPORT) && !endpoint.Addr().IsValid() {
		addr = netip.IPv4Unspecified()
		fd, err = open(addr)
	}
	if err != nil {
		return -1, 0, err
	}
	options := []option{
		{unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1},
		{unix.SOL_SOCKET, unix.SO_RXQ_OVFL, 1},
		// Else a socket also gets the groups that any other socket has joined.
		{unix.SOL_IP, unix.IP_MULTICAST_ALL, 0},
	}
	add := func(wanted bool, o option) {
		if wanted {
			options = append(options, o)
		}
	}
	add(addr.Is6(), option{unix.SOL_IPV6, unix.IPV6_MULTICAST_ALL, 0})
	add(addr.Is6() && endpoint.Addr().IsValid(), option{unix.SOL_IPV6, unix.IPV6_V6ONLY, 1})
	add(!endpoint.Addr().IsValid() && addr.Is6(), option{unix.SOL_IPV6, unix.IPV6_V6ONLY, 0})
	add(addr == netip.IPv6Unspecified(), option{unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, 1}) // for IPv4 too
	add(addr == netip.IPv4Unspecified(), option{unix.SOL_IP, unix.IP_PKTINFO, 1})
	add(shared, option{unix.SOL_SOCKET, unix.SO_REUSEADDR, 1})
	add(config.GRO, option{unix.SOL_UDP, unix.UDP_GRO, 1})
	if port, err = prepare(fd, netip.AddrPortFrom(addr, endpoint.Port()), options, config); err != nil {
		_ = unix.Close(fd)
		return -1, 0, err
	}
	return fd, port, nil
}

func open(addr netip.Addr) (int, error) {
	family := unix.AF_INET6
	if addr.Is4() {
		family = unix.AF_INET
	}
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if errors.Is(err, unix.EMFILE) {
		err = fmt.Errorf("%w (raise ulimit -n)", err)
	}
	return fd, err
}

func prepare(fd int, endpoint netip.AddrPort, options []option, config *Config) (port uint16, err error) {
	for _, o := range options {
		if err := unix.SetsockoptInt(fd, o.level, o.name, o.value); err != nil {
			return 0, fmt.Errorf("set socket option %d of level %d: %w", o.name, o.level, err)
		}
	}
	// The first needs CAP_NET_ADMIN; the second is cut to net.core.rmem_max.
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, config.BufferSize) != nil {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, config.BufferSize); err != nil {
			return 0, fmt.Errorf("set the buffer size: %w", err)
		}
	}
	addr, index := endpoint.Addr(), config.Interface
	if addr.Zone() != "" {
		zone, err := route.ByZone(addr.Zone())
		if err != nil {
			return 0, err
		}
		index = zone.Index
	}
	if addr.Is4() {
		err = unix.Bind(fd, &unix.SockaddrInet4{Addr: addr.As4(), Port: int(endpoint.Port())})
	} else {
		err = unix.Bind(fd, &unix.SockaddrInet6{Addr: addr.As16(), Port: int(endpoint.Port()), ZoneId: uint32(index)})
	}
	switch {
	case errors.Is(err, unix.EADDRNOTAVAIL):
		return 0, fmt.Errorf("%w (name one of this host's addresses, or a multicast group)", err)
	case errors.Is(err, unix.EINVAL) && addr.Is6() && index == 0:
		return 0, fmt.Errorf("%w (a link-local address needs --interface)", err)
	case err == nil && addr.IsMulticast():
		err = join(fd, addr, config.Sources[endpoint], index)
	}
	if err != nil {
		return 0, err
	}
	switch bound, err := unix.Getsockname(fd); bound := bound.(type) {
	case *unix.SockaddrInet4:
		return uint16(bound.Port), nil
	case *unix.SockaddrInet6:
		return uint16(bound.Port), nil
	default:
		return 0, err
	}
}

// join takes all senders if there are no sources.
func join(fd int, group netip.Addr, sources []netip.Addr, index int) (err error) {
	if len(sources) > 0 {
		for i := 0; i < len(sources) && err == nil; i++ {
			err = joinSource(fd, group, sources[i], index)
		}
	} else if group.Is4() {
		err = unix.SetsockoptIPMreqn(fd, unix.SOL_IP, unix.IP_ADD_MEMBERSHIP, &unix.IPMreqn{Multiaddr: group.As4(), Ifindex: int32(index)})
	} else {
		err = unix.SetsockoptIPv6Mreq(fd, unix.SOL_IPV6, unix.IPV6_JOIN_GROUP,
			&unix.IPv6Mreq{Multiaddr: group.As16(), Interface: uint32(index)})
	}
	if errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("join the group: %w (no route leads to it: name --interface or --bind)", err)
	}
	if errors.Is(err, unix.ENOBUFS) && len(sources) > 1 {
		return fmt.Errorf("join the group: %w (raise net.ipv4.igmp_max_msf or net.ipv6.mld_max_msf)", err)
	}
	if err != nil {
		return fmt.Errorf("join the group: %w", err)
	}
	return nil
}

// groupSourceRequest is struct group_source_req.
type groupSourceRequest struct {
	index         uint32
	_             uint32
	group, source [128]byte // struct sockaddr_storage
}

func joinSource(fd int, group, source netip.Addr, index int) error {
	level := unix.SOL_IPV6
	if group.Is4() {
		level = unix.SOL_IP
	}
	request := groupSourceRequest{index: uint32(index), group: storeAddress(group), source: storeAddress(source)}
	bytes := unsafe.Slice((*byte)(unsafe.Pointer(&request)), unsafe.Sizeof(request))
	return unix.SetsockoptString(fd, level, unix.MCAST_JOIN_SOURCE_GROUP, string(bytes))
}

func storeAddress(addr netip.Addr) (storage [128]byte) {
	family, at := uint16(unix.AF_INET6), unsafe.Offsetof(unix.RawSockaddrInet6{}.Addr)
	if addr.Is4() {
		family, at = unix.AF_INET, unsafe.Offsetof(unix.RawSockaddrInet4{}.Addr)
	}
	binary.NativeEndian.PutUint16(storage[:], family)
	copy(storage[at:], addr.AsSlice())
	return storage
}
