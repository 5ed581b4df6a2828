package format

import (
	"encoding/binary"
	"math"

	"github.com/udpreplay/udpreplay/internal/payload/generate"
)

const codifHeaderSize, codifSync = 64, 0xFEEDCAFE

// A CODIFHeader is the start of a CODIF frame of complex samples.
type CODIFHeader struct {
	Epoch, Bits                       uint8 // Epoch is in half-years since 2000
	Seconds, Frame                    uint32
	Period, Station, Thread, Channels uint16
	DataSize                          uint32 // in bytes, and a multiple of 8
	SamplesPerPeriod                  uint64
}

// Append adds the header to buffer.
func (h CODIFHeader) Append(buffer []byte) []byte {
	const isComplex, twosComplement, version = 4, 1 << 4, 7<<5 | 2
	var header [codifHeaderSize]byte
	le := binary.LittleEndian
	le.PutUint32(header[0:], h.Frame)
	le.PutUint32(header[4:], h.Seconds)
	header[8], header[9], header[10], header[11] = h.Epoch, h.Bits, twosComplement|isComplex, version
	le.PutUint16(header[14:], h.Period)
	le.PutUint16(header[16:], h.Thread)
	le.PutUint16(header[22:], h.Station)
	le.PutUint16(header[24:], h.Channels)
	le.PutUint16(header[26:], uint16((2*uint32(h.Bits)*uint32(h.Channels)+63)/64))
	le.PutUint32(header[28:], h.DataSize/8)
	le.PutUint64(header[32:], h.SamplesPerPeriod)
	le.PutUint32(header[40:], codifSync)
	return append(buffer, header[:]...)
}

// The defaults are those of a phased-array feed: 7 oversampled channels of 1 MHz, in two polarisations.
var codifGenerator = generate.Generator{Name: "codif", Plan: planCODIF, Defaults: map[string]string{
	"antennas": "1", "data-threads": "1", "channels": "14", "sample-rate": "32e6/27", "bits": "16", "data-size": "7168"}}

func planCODIF(d *generate.Description) generate.Plan {
	stations, threads := d.Number("antennas", 1, 1<<14), d.Number("data-threads", 1, 1<<14)
	channels := d.Number("channels", 1, math.MaxUint16)
	width, size, rate := d.Bits("16", "1", "2", "4", "8"), d.Number("data-size", 8, 1<<20), d.SampleRate()
	coding := generate.Coding{Bits: width, MidRise: width <= 2, Complex: true, Lanes: channels}
	perFrame := samplesInFrame(d, size, coding)
	step, period, frames := generate.SecondsOf(perFrame, rate), uint64(1), uint64(1)
	if step.Num().BitLen() <= 16 && step.Denom().BitLen() <= 30 {
		period, frames = step.Num().Uint64(), step.Denom().Uint64()
	} else {
		d.Require(false, "no period of up to 65535 s holds a whole number of those frames, below 2^30: "+
			"write --sample-rate as a fraction, such as 32e6/27")
	}
	header := CODIFHeader{Epoch: startEpoch, Bits: uint8(width), Period: uint16(period), Channels: uint16(channels), DataSize: uint32(size),
		SamplesPerPeriod: frames * perFrame}
	sources, groups := stations*threads, d.Groups
	d.Require(groups <= threads, "%d destinations need as many threads", groups)
	return generate.Plan{Step: step, Steps: d.Length(step, 1024, 1), Packets: sources, Sources: sources,
		Bytes: sources * (codifHeaderSize + size), Largest: codifHeaderSize + size, Coding: coding, SampleRate: rate, Samples: perFrame,
		Shape: threaded(stations, threads, channels), Rule: "codif:now",
		Append: func(buffer []byte, n, source uint64, samples *generate.Samples) ([]byte, uint64, uint64) {
			station, thread := source%stations, source/stations
			header.Seconds, header.Frame = uint32(n/frames*period), uint32(n%frames)
			header.Station, header.Thread = uint16(station+1), uint16(thread)
			at := generate.Place{Antenna: station, Series: thread * channels, Step: n}
			return samples.Append(header.Append(buffer), size, at), station, thread * groups / threads
		}}
}
