package streamgen

import (
	"bytes"
	"context"
	"fmt"
	"math/big"
	"net/netip"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/payload/generate"
	"github.com/udpreplay/udpreplay/pcap"
)

// An Instrument is what `udpreplay gen` makes, at its true rate.
type Instrument struct {
	Format     string
	Parameters string // NAME=VALUE, with spaces between
	Groups     int    // loopback ports, from 7148 up
	Data       generate.Data
}

// Datagrams implements Sender. It panics if the description is wrong.
func (i Instrument) Datagrams(steps int) (datagrams []pcap.Datagram) {
	description := generate.Description{Values: map[string]string{}, Steps: uint64(steps)}
	for parameter := range strings.FieldsSeq(i.Parameters) {
		name, value, _ := strings.Cut(parameter, "=")
		description.Values[name] = value
	}
	var destinations []netip.AddrPort
	for group := range max(i.Groups, 1) {
		destinations = append(destinations, netip.AddrPortFrom(loopback, uint16(7148+group)))
	}
	generator, err := format.ParseGenerator(i.Format)
	if err != nil {
		panic(err)
	}
	stream, err := generate.New(generator, description, i.Data, destinations)
	if err == nil {
		err = stream.Read(context.Background(), func(d *pcap.Datagram) error {
			datagrams = append(datagrams, pcap.Datagram{Time: d.Time, Src: d.Src, Dst: d.Dst, Payload: bytes.Clone(d.Payload)})
			return nil
		})
	}
	if err != nil {
		panic(fmt.Sprintf("%+v: %v", i, err))
	}
	return datagrams
}

// The rest of this file reads headers with none of the product's code.

// Item is the value of an immediate item in a 64-48 SPEAD packet, or -1.
func Item(payload []byte, id uint16) int64 {
	for i := range int(be.Uint16(payload[6:])) {
		if pointer := be.Uint64(payload[8+8*i:]); pointer>>48 == 0x8000|uint64(id) {
			return int64(pointer << 16 >> 16)
		}
	}
	return -1
}

// Instant is a time in Unix seconds.
func Instant(t time.Time) *big.Rat { return big.NewRat(t.UnixNano(), 1e9) }

func halfYearStart(epoch byte) *big.Rat {
	return Instant(time.Date(2000+int(epoch/2), time.Month(1+6*(epoch%2)), 1, 0, 0, 0, 0, time.UTC))
}

func sum(terms ...*big.Rat) *big.Rat {
	total := new(big.Rat)
	for _, term := range terms {
		total.Add(total, term)
	}
	return total
}

// SPEADTime is the instant that item 0x1600 names, or nil if the packet has none.
func SPEADTime(payload []byte, sync *big.Rat, rate int64) *big.Rat {
	if timestamp := Item(payload, 0x1600); timestamp >= 0 {
		return sum(sync, big.NewRat(timestamp, rate))
	}
	return nil
}

// VDIFTime is the instant that a frame names.
func VDIFTime(frame []byte, fps int64) *big.Rat {
	return sum(halfYearStart(frame[7]&63), big.NewRat(int64(le.Uint32(frame)<<2>>2), 1), big.NewRat(int64(le.Uint32(frame[4:])<<8>>8), fps))
}

// CODIFTime is the instant that a frame of complex samples names.
func CODIFTime(frame []byte) *big.Rat {
	samples := int64(le.Uint32(frame[28:])) * 64 / (2 * int64(frame[9]) * int64(le.Uint16(frame[24:])))
	return sum(halfYearStart(frame[8]), big.NewRat(int64(le.Uint32(frame[4:])), 1),
		big.NewRat(int64(le.Uint32(frame))*samples*int64(le.Uint16(frame[14:])), int64(le.Uint64(frame[32:]))))
}

// PSRTime is the instant that a packet's seconds and attoseconds name.
func PSRTime(payload []byte) *big.Rat {
	return sum(big.NewRat(int64(le.Uint32(payload[16:])), 1), big.NewRat(int64(le.Uint64(payload[8:])), 1e18))
}

// NanosecondsAfter is how long after an instant a time is.
func NanosecondsAfter(t time.Time, instant *big.Rat) float64 {
	seconds, _ := new(big.Rat).Sub(Instant(t), instant).Float64()
	return seconds * 1e9
}
