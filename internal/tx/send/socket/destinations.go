package socket

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/tx/send"
)

// Large packets that alternate between destinations leave one by one. A connected socket for
// each destination then saves a route lookup and a system call for every packet.

// maxConnected limits those sockets, since each can queue a packet however small its buffer is.
const maxConnected = 64

func (o *Options) gainsBySocketPerPath() bool {
	count := o.Paths.Len()
	if count < 2 || count > maxConnected || len(o.Constant) == 0 || o.Growing || o.BufferSize != 0 {
		return false
	}
	for path := range o.Paths.All() {
		if path.Source > 0 || path.Template != nil {
			return false
		}
	}
	const enoughToTell = 1 << 16
	var packets, changes int // of the path, from one packet to the next
	var spliceable int       // bytes
	var previous uint32
	for _, s := range o.InOrder {
		for i := range s.Len() {
			p := s.At(i)
			if o.Paths.At(p.Path).Fragments(int(p.Size)) {
				return false // keepQueueShort counts on one buffer
			}
			if p.Path != previous {
				changes++
			}
			if p.BodySize > 0 || !o.HeadsChange {
				spliceable += int(p.Size)
			}
			if packets >= enoughToTell && spliceable < packets*minSplicedMessage {
				return false
			}
			packets, previous = packets+1, p.Path
		}
	}
	// Small packets gain more from sharing a system call.
	return spliceable >= packets*minSplicedMessage && changes > 0 && 3*changes >= packets
}

// openConnected opens a socket for each path. Those of one class share a port, as one socket's packets would.
func (s *sender) openConnected() error {
	b, ports := s.backend, map[int]int{}
	for index := range b.options.Paths.Len() {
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
	if b.socketPerPath {
		return int(index)
	}
	return class(path)
}
