package pcap

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"
)

// Options choose among a capture's datagrams. The zero value takes them all.
type Options struct {
	Match       []Match
	Skip, Limit uint64
	Salvage     bool
	Split       func(payload []byte) int
}

// A Capture is a list of inputs, read one after another.
type Capture struct {
	options Options
	paths   []string
}

// Open checks that the files exist.
func Open(options Options, paths ...string) (*Capture, error) {
	for _, path := range paths {
		if _, err := os.Stat(path); err != nil {
			return nil, err
		}
	}
	return &Capture{options, paths}, nil
}

// ReadsOnce reports whether some input is a pipe.
func (c *Capture) ReadsOnce() bool { return false }

// Read calls yield with each datagram.
func (c *Capture) Read(ctx context.Context, yield func(*Datagram) error) (Report, error) {
	for _, path := range c.paths {
		if err := c.readFile(ctx, path, yield); err != nil {
			return Report{}, fmt.Errorf("read %s: %w", path, err)
		}
	}
	return Report{}, nil
}

func (c *Capture) readFile(ctx context.Context, path string, yield func(*Datagram) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	reader, err := pcapgo.NewReader(file)
	for err == nil && ctx.Err() == nil {
		data, info, err := reader.ReadPacketData()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		packet := gopacket.NewPacket(data, reader.LinkType(), gopacket.NoCopy)
		if udp, ok := packet.TransportLayer().(*layers.UDP); ok {
			src, _ := netip.AddrFromSlice(packet.NetworkLayer().NetworkFlow().Src().Raw())
			dst, _ := netip.AddrFromSlice(packet.NetworkLayer().NetworkFlow().Dst().Raw())
			d := Datagram{info.Timestamp, netip.AddrPortFrom(src, uint16(udp.SrcPort)), netip.AddrPortFrom(dst, uint16(udp.DstPort)), udp.Payload}
			if filter(c.options.Match).passes(d.Src, d.Dst, true) {
				if err := yield(&d); err != nil {
					return err
				}
			}
		}
	}
	return errors.Join(err, ctx.Err())
}
