package socket

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/tx/send"
)

// Large packets that alternate between destinations leave one by one. A connected socket for
// each destination then saves a route lookup and a system call for every packet. These sockets
// divide one send buffer, so that they do not put more into the interface's queue than one would.

// maxConnected limits those sockets, since each can queue a packet however small its buffer is.
const maxConnected = 64

// pathShares gives each path's share of the bytes, or nil if the paths should not have a socket each.
func (o *Options) pathShares() []float64 {
	count := o.Paths.Len()
	if count < 2 || count > maxConnected || len(o.Constant) == 0 || o.Growing || o.BufferSize != 0 {
		return nil
	}
	for path := range o.Paths.All() {
		if path.Source > 0 || path.Template != nil {
			return nil
		}
	}
	shares := make([]float64, count)
	var packets, changes int // of the path, from one packet to the next
	var bytes float64
	var previous uint32
	for _, s := range o.InOrder {
		if s.Len()*minSplicedMessage > len(s.Frames()) {
			return nil // mostly small packets, which gain more from sharing a system call
		}
		for i := range s.Len() {
			p := s.At(i)
			if path := o.Paths.At(p.Path); path.MTU != 0 && int(p.Size)+frame.IPOverhead(path.Dst.Addr()) > path.MTU {
				return nil // makeRoomForFragments counts on one buffer
			}
			if p.Path != previous {
				changes++
			}
			packets, bytes, previous = packets+1, bytes+float64(p.Size), p.Path
			shares[p.Path] += float64(p.Size)
		}
	}
	if changes == 0 || 3*changes < packets {
		return nil
	}
	for i := range shares {
		shares[i] /= bytes
	}
	return shares
}

// openConnected opens a socket for each path. Those of one class share a port, as one socket's packets would.
func (s *sender) openConnected(shares []float64) error {
	b, ports := s.backend, map[int]int{}
	for index, share := range shares {
		path := b.options.Paths.At(uint32(index))
		socket, err := b.open(path, ports[class(path)])
		if err != nil {
			return err
		}
		s.sockets = append(s.sockets, socket)
		if ports[class(path)] == 0 {
			if ports[class(path)], err = sharePort(socket.fd); err != nil {
				return fmt.Errorf("share the source port among destinations: %w", err)
			}
		}
		share = min(share*float64(b.options.Threads), 1) // each thread sends only some of the paths
		setBufferSize(socket.fd, int(share*float64(bufferSize(socket.fd))))
	}
	return nil
}

// sharePort lets other sockets bind to this one's port. Had it done so before it
// was bound, the kernel could have picked a port that another program shares.
func sharePort(fd int) (int, error) {
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
		return 0, err
	}
	return localPort(fd)
}

// slot is the place in sender.sockets of the socket for a path and its index.
func (b *Backend) slot(path *send.Path, index uint32) int {
	if b.shares != nil {
		return int(index)
	}
	return class(path)
}
