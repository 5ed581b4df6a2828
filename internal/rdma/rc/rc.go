package rc

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Service is what a client connects for.
type Service uint8

// The services.
const (
	frames Service = 1 + iota
	Copy
	Ping
)

func (s Service) String() string {
	return [...]string{frames: "--rdma", Copy: "copy", Ping: "ping"}[s]
}

const (
	// LargestFrame is the largest IPv6 packet, behind an Ethernet header.
	LargestFrame = 65589
	// LargestMessage is the most that a Conn sends at once, in bytes.
	LargestMessage = 1 << 20

	mostDepth = 1 << 16
)

// ErrPeerGone matches errors which say that the peer has closed or died.
var ErrPeerGone = errors.New("the peer has gone")

// plainly rewords an error of the TCP connection.
func plainly(err error) error {
	var errno syscall.Errno
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, unix.ECONNRESET), errors.Is(err, unix.EPIPE):
		return ErrPeerGone
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errors.New("the peer does not answer")
	case errors.As(err, new(*net.OpError)) && errors.As(err, &errno):
		return fmt.Errorf("%w (%w)", ErrPeerGone, errno)
	}
	return err
}

// setTOS marks a connection's packets, whichever family it is of.
func setTOS(tcp *net.TCPConn, tos uint8) {
	raw, err := tcp.SyscallConn()
	if tos == 0 || err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) { // it fails only if the connection has, which its first use reports
		_ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TOS, int(tos))
		_ = unix.SetsockoptInt(int(fd), unix.SOL_IPV6, unix.IPV6_TCLASS, int(tos)) // refused for IPv4
	})
}

// watchHost makes the connection fail once the peer's host has been silent for
// that long. A process that dies is noticed at once, since its kernel says so.
func watchHost(tcp *net.TCPConn, silence time.Duration) error {
	keepAlive := net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: int(silence / time.Second)}
	if err := tcp.SetKeepAliveConfig(keepAlive); err != nil {
		return err
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return err
	}
	// Keep-alive probes are not sent while data is unacknowledged.
	var optionErr error
	err = raw.Control(func(fd uintptr) {
		optionErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(silence.Milliseconds()))
	})
	return errors.Join(err, optionErr)
}
