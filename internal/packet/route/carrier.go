package route

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A CarrierProbe asks whether interfaces can carry packets. Asking allocates nothing.
type CarrierProbe struct {
	fd    int
	names []string
	// These are the kernel's struct ifreq, once with flags and once with a pointer.
	flags struct {
		name  [unix.IFNAMSIZ]byte
		flags uint16
		_     [22]byte
	}
	ethtool struct {
		name [unix.IFNAMSIZ]byte
		data unsafe.Pointer
		_    [16]byte
	}
	link struct{ command, up uint32 }
}

// NewCarrierProbe takes the interfaces' names.
func NewCarrierProbe(names []string) (*CarrierProbe, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("watch the link: %w", err)
	}
	p := &CarrierProbe{fd: fd, names: names}
	p.ethtool.data = unsafe.Pointer(&p.link)
	return p, nil
}

// FirstDown names an interface that is down, gone or without carrier, if there is one.
// The flags may follow a lost carrier only after a second, so the driver is asked too.
func (p *CarrierProbe) FirstDown() string {
	for _, name := range p.names {
		clear(p.flags.name[:])
		copy(p.flags.name[:], name)
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(p.fd), unix.SIOCGIFFLAGS, uintptr(unsafe.Pointer(&p.flags))); errno != 0 || p.flags.flags&unix.IFF_RUNNING == 0 {
			return name
		}
		p.ethtool.name, p.link.command = p.flags.name, unix.ETHTOOL_GLINK
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(p.fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&p.ethtool))); errno == 0 && p.link.up == 0 {
			return name
		}
	}
	return ""
}

// Close releases its socket.
func (p *CarrierProbe) Close() { _ = unix.Close(p.fd) }
