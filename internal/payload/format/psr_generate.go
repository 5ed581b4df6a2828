package format

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"math/bits"

	"github.com/udpreplay/udpreplay/internal/payload/generate"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

const psrHeaderSize, psrMagic, attosecondsPerSecond = 96, 0xBEADFEED, 1e18

// A PSRHeader is the start of a CBF-to-PSR packet for SKA-Low's pulsar timing, in the
// revision that has attoseconds and seconds.
type PSRHeader struct {
	Number, Attoseconds, Scan uint64
	Seconds, FirstChannel     uint32
	ChannelSpacing            uint32 // in mHz
	Channels, Samples, Beam   uint16
	Bits, SamplesPerWeight    uint8
}

// Append adds the header to buffer. Channel 0 lies at 50 MHz, and the oversampling is 4/3.
func (h PSRHeader) Append(buffer []byte) []byte {
	const lowestFrequency, lowTiming = 50e9, 2
	var header [psrHeaderSize]byte
	le := binary.LittleEndian
	le.PutUint64(header[0:], h.Number)
	le.PutUint64(header[8:], h.Attoseconds)
	le.PutUint32(header[16:], h.Seconds)
	le.PutUint32(header[20:], h.ChannelSpacing)
	le.PutUint64(header[24:], lowestFrequency+uint64(h.FirstChannel)*uint64(h.ChannelSpacing))
	le.PutUint32(header[32:], math.Float32bits(1)) // the scale of the samples
	le.PutUint32(header[48:], h.FirstChannel)
	le.PutUint16(header[52:], h.Channels)
	le.PutUint16(header[54:], h.Channels) // all are valid
	le.PutUint16(header[56:], h.Samples)
	le.PutUint16(header[58:], h.Beam)
	le.PutUint32(header[60:], psrMagic)
	header[64], header[65], header[67], header[68], header[69] = lowTiming, h.Bits, h.SamplesPerWeight, 4, 3
	le.PutUint64(header[72:], h.Scan)
	return append(buffer, header[:]...)
}

var psrGenerator = generate.Generator{Name: "psr", Plan: planPSR, Defaults: map[string]string{
	"beams": "1", "channels": "432", "channels-per-group": "24", "first-channel": "0", "samples": "32",
	"sample-rate": "1e9/207360", "bits": "16", "scan": "0"}}

func planPSR(d *generate.Description) generate.Plan {
	beams, channels, perPacket := d.Number("beams", 1, 1<<14), d.Number("channels", 1, 1<<20), d.Number("channels-per-group", 1, 1<<14)
	firstChannel, perStep := d.Number("first-channel", 0, 1<<20), d.Number("samples", 1, 1<<14)
	width, rate := d.Bits("16", "8"), d.SampleRate()
	d.Require(channels%perPacket == 0, "--channels must be a multiple of --channels-per-group, the %d in a packet", perPacket)
	sources, groups, step := beams*max(channels/perPacket, 1), d.Groups, generate.SecondsOf(perStep, rate)
	d.Require(groups <= sources, "%d destinations need as many packets in each step, and there are %d", groups, sources)
	interval := loop.Ceiling(new(big.Rat).Mul(step, big.NewRat(attosecondsPerSecond, 1)))
	hertz, _ := rate.Float64()
	spacing := math.Round(hertz * 1000 * 3 / 4)
	d.Require(interval.IsUint64() && spacing <= math.MaxUint32,
		"the header cannot state that sample rate: a packet must last under 18 s, and a channel be under 4.29 MHz wide")
	perWeight := min(perStep, math.MaxUint8)
	for perStep%perWeight != 0 {
		perWeight--
	}
	// A weight has 16 bits, and the samples begin on a multiple of 16 bytes.
	weightBytes := 2 * perPacket * perStep / perWeight
	d.Require(weightBytes <= stream.MaxPayload, "a packet would have %d bytes of weights: ask for fewer samples", weightBytes)
	weightBytes = min(weightBytes, stream.MaxPayload)
	weights, series := make([]byte, (weightBytes+15)/16*16), perStep*2*width/8
	for i := range weightBytes {
		weights[i] = 0xff
	}
	size, attoseconds := psrHeaderSize+uint64(len(weights))+perPacket*2*series, interval.Uint64()
	header := PSRHeader{ChannelSpacing: uint32(spacing), Channels: uint16(perPacket), Samples: uint16(perStep), Bits: uint8(width),
		SamplesPerWeight: uint8(perWeight), Scan: d.Number("scan", 0, math.MaxInt64)}
	band := &generate.Band{Channels: channels, SampleRate: 2 * float64(channels) * hertz * 3 / 4,
		ChannelOf: func(series uint64) uint64 { return firstChannel + series/2 }}
	return generate.Plan{Step: step, Steps: d.Length(step, 64, 1), Packets: sources, Sources: sources, Bytes: sources * size, Largest: size,
		Coding: generate.Coding{Bits: width, Complex: true, Lanes: 1}, SampleRate: rate, Samples: perStep,
		Shape: generate.Channelised("beams", beams, channels), Band: band, Rule: fmt.Sprintf("psr:now,step=%d", attoseconds),
		Append: func(buffer []byte, n, source uint64, samples *generate.Samples) ([]byte, uint64, uint64) {
			high, low := bits.Mul64(n, attoseconds)
			seconds, fraction := bits.Div64(high, low, attosecondsPerSecond)
			header.Number, header.Seconds, header.Attoseconds = n, uint32(uint64(generate.Start.Unix())+seconds), fraction
			beam, channel := source/(sources/beams), source%(sources/beams)*perPacket
			header.Beam, header.FirstChannel = uint16(beam+1), uint32(firstChannel+channel)
			buffer = append(header.Append(buffer), weights...)
			for i := range 2 * perPacket { // by channel, polarisation and time
				buffer = samples.Append(buffer, series, generate.Place{Antenna: beam, Series: 2*channel + i, Step: n})
			}
			return buffer, 0, source * groups / sources
		}}
}
