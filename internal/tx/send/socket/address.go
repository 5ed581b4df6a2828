package socket

import (
	"errors"
	"fmt"
	"io"
	"math/bits"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/tx/send"
)

// Paths fall into classes, each with its socket: by their source if that is kept,
// by address family, and by whether they are pinned to an interface.
func class(path *send.Path) int {
	class := 4 * path.Source
	if path.Dst.Addr().Is6() {
		class += 2
	}
	if path.Pinned {
		class++
	}
	return class
}

func family(addr netip.Addr) int {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func sockaddr(endpoint netip.AddrPort, zone int) unix.Sockaddr {
	if endpoint.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: endpoint.Addr().As4(), Port: int(endpoint.Port())}
	}
	return &unix.SockaddrInet6{Addr: endpoint.Addr().As16(), Port: int(endpoint.Port()), ZoneId: uint32(zone)}
}

// putSockaddr writes path's destination as the kernel takes it, and returns its length.
func putSockaddr(raw *unix.RawSockaddrInet6, path *send.Path) uint32 {
	addr, port := path.Dst.Addr(), bits.ReverseBytes16(path.Dst.Port()) // our platforms are little-endian
	if addr.Is4() {
		*(*unix.RawSockaddrInet4)(unsafe.Pointer(raw)) = unix.RawSockaddrInet4{Family: unix.AF_INET, Port: port, Addr: addr.As4()}
		return unix.SizeofSockaddrInet4
	}
	*raw = unix.RawSockaddrInet6{Family: unix.AF_INET6, Port: port, Addr: addr.As16(), Scope_id: uint32(path.Hop.Interface)}
	return unix.SizeofSockaddrInet6
}

// bind gives a socket for dst its source. local counts only if it is of dst's family.
func bind(fd int, dst, local netip.Addr, port int, via *route.Interface) error {
	if !local.IsValid() || local.Is4() != dst.Is4() {
		local = netip.IPv6Unspecified()
		if dst.Is4() {
			local = netip.IPv4Unspecified()
		}
	}
	zone := 0
	if via != nil {
		zone = via.Index
	}
	source := netip.AddrPortFrom(local, uint16(port))
	switch err := unix.Bind(fd, sockaddr(source, zone)); {
	case errors.Is(err, unix.EADDRINUSE), errors.Is(err, unix.EACCES):
		return fmt.Errorf("bind to %s: %w (choose another --src-port)", source, err)
	case err != nil:
		return fmt.Errorf("bind to %s: %w", source, err)
	}
	return nil
}

// bindSource gives a socket the source that its path keeps.
func (b *Backend) bindSource(fd int, path *send.Path) error {
	addr, port := path.Src.Addr(), path.Src.Port()
	try := func() error { return unix.Bind(fd, sockaddr(netip.AddrPortFrom(addr, port), path.Hop.Interface)) }
	if b.options.SourcePort != 0 {
		b.notifyOnce("unused port", "--src-port does not apply to sources that are kept or mapped; --bind FROM=TO:PORT sets their ports")
	}
	err := try()
	if errors.Is(err, unix.EADDRNOTAVAIL) {
		level, option := unix.SOL_IP, unix.IP_TRANSPARENT
		if addr.Is6() {
			level, option = unix.SOL_IPV6, unix.IPV6_TRANSPARENT
		}
		if unix.SetsockoptInt(fd, level, option, 1) != nil {
			return fmt.Errorf("%s is not this host's address, so sending from it needs CAP_NET_RAW: "+
				"or map it to a local one, as in --bind %[1]s=ADDR", addr)
		}
		err = try()
	}
	if err == nil && port == 0 {
		b.notifyOnce("port 0", fmt.Sprintf("a socket cannot send from port 0, so %s and any source like it get free ports", path.Src))
	}
	if errors.Is(err, unix.EADDRINUSE) || errors.Is(err, unix.EACCES) {
		b.notifyOnce("source port", fmt.Sprintf("cannot send from %s (%v), so that source and any like it get free ports", path.Src, err))
		port = 0
		err = try()
	}
	if err != nil {
		return fmt.Errorf("bind to %s: %w", path.Src, err)
	}
	return nil
}

// ReservePort keeps other programs off a source port while frames carry it,
// for every address of both families. Port 0 picks a free one.
func ReservePort(port int) (reserved int, release io.Closer, err error) {
	const kind = unix.SOCK_DGRAM | unix.SOCK_CLOEXEC
	like := netip.IPv6Unspecified()
	fd, err := unix.Socket(unix.AF_INET6, kind, 0)
	if err == nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_V6ONLY, 0) // cannot fail before bind
	} else if fd, err = unix.Socket(unix.AF_INET, kind, 0); err == nil {
		like = netip.IPv4Unspecified()
	} else {
		return 0, nil, fmt.Errorf("reserve a source port: %w", err)
	}
	file := os.NewFile(uintptr(fd), "source port")
	if err := bind(fd, like, like, port, nil); err != nil {
		return 0, nil, errors.Join(err, file.Close())
	}
	if reserved, err = localPort(fd); err != nil {
		return 0, nil, errors.Join(fmt.Errorf("reserve a source port: %w", err), file.Close())
	}
	return reserved, file, nil
}

func localPort(fd int) (int, error) {
	switch name, err := unix.Getsockname(fd); name := name.(type) {
	case *unix.SockaddrInet4:
		return name.Port, nil
	case *unix.SockaddrInet6:
		return name.Port, nil
	default:
		return 0, err
	}
}
