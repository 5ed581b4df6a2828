package format

import (
	"encoding/binary"
	"fmt"
	"math/big"
	"math/bits"

	"github.com/udpreplay/udpreplay/internal/payload/generate"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

const (
	vdifSecondBits, vdifFrameBits = 30, 24
	// startEpoch is generate.Start, in half-years since 2000.
	startEpoch = 50
)

// A VDIFHeader is the start of a VDIF frame, with no extended data.
type VDIFHeader struct {
	Epoch                    uint8 // half-years since 2000
	Seconds, Frame           uint32
	Station, Thread          uint16
	Channels, Bits, DataSize uint32 // Channels is a power of two; DataSize is in bytes, and a multiple of 8
	Legacy, Complex          bool
}

func flag(set bool, bit uint) uint32 {
	if set {
		return 1 << bit
	}
	return 0
}

// Append adds the header to buffer.
func (h VDIFHeader) Append(buffer []byte) []byte {
	le, size := binary.LittleEndian, 32-flag(h.Legacy, 4)
	buffer = le.AppendUint32(buffer, flag(h.Legacy, 30)|h.Seconds%(1<<vdifSecondBits))
	buffer = le.AppendUint32(buffer, uint32(h.Epoch)<<vdifFrameBits|h.Frame)
	buffer = le.AppendUint32(buffer, uint32(bits.TrailingZeros32(h.Channels))<<24|(size+h.DataSize)/8)
	buffer = le.AppendUint32(buffer, flag(h.Complex, 31)|(h.Bits-1)<<26|uint32(h.Thread)<<16|uint32(h.Station))
	return append(buffer, make([]byte, size-16)...)
}

// The defaults are 2,048 Mb/s, as a VLBI back end sends.
var vdifGenerator = generate.Generator{Name: "vdif", Plan: planVDIF, Defaults: map[string]string{
	"antennas": "1", "data-threads": "16", "channels": "1", "sample-rate": "64e6", "bits": "2", "data-size": "8000", "layout": "real"}}

func planVDIF(d *generate.Description) generate.Plan {
	stations, threads, channels := d.Number("antennas", 1, 1<<14), d.Number("data-threads", 1, 1024), d.Number("channels", 1, 1<<16)
	width, size := d.Bits("2", "1", "4", "8", "16"), d.Number("data-size", 8, 1<<20)
	layout := d.Choice("layout", "real", "complex", "legacy", "vtp")
	d.Require(channels&(channels-1) == 0, "--channels must be a power of two")
	// VLBI decoders take code 8 of 4 bits for zero.
	coding := generate.Coding{Bits: width, OffsetBinary: true, MidRise: width != 4, Complex: layout == "complex", Lanes: channels}
	perFrame, rate := samplesInFrame(d, size, coding), d.SampleRate()
	step, fps := generate.SecondsOf(perFrame, rate), uint64(1)
	if frames := new(big.Rat).Inv(step); frames.IsInt() && frames.Cmp(big.NewRat(1<<vdifFrameBits, 1)) <= 0 {
		fps = frames.Num().Uint64()
	} else {
		d.Require(false, "that makes %s frames a second, and VDIF needs a whole number up to 2^24: change --data-size or --sample-rate",
			frames.FloatString(3))
	}
	header := VDIFHeader{Epoch: startEpoch, Channels: uint32(channels), Bits: uint32(width), DataSize: uint32(size),
		Legacy: layout == "legacy", Complex: coding.Complex}
	sources, groups, largest := stations*threads, d.Groups, uint64(len(header.Append(nil)))+size+uint64(flag(layout == "vtp", 3))
	d.Require(groups <= threads, "%d destinations need as many threads", groups)
	plan := generate.Plan{Step: step, Steps: d.Length(step, 64, 1), Packets: sources, Sources: sources, Bytes: sources * largest,
		Largest: largest, Coding: coding, SampleRate: rate, Samples: perFrame,
		Shape: threaded(stations, threads, channels), Rule: fmt.Sprintf("vdif:fps=%d,now", fps)}
	plan.FirstStep = stream.SaturatingSub(fps, plan.Steps/2) // so that a new second begins, and shows the frame rate
	plan.Append = func(buffer []byte, n, source uint64, samples *generate.Samples) ([]byte, uint64, uint64) {
		station, thread := source%stations, source/stations
		if layout == "vtp" {
			buffer = binary.LittleEndian.AppendUint64(buffer, n*threads+thread)
		}
		header.Seconds, header.Frame, header.Station, header.Thread = uint32(n/fps), uint32(n%fps), uint16(station+1), uint16(thread)
		at := generate.Place{Antenna: station, Series: thread * channels, Step: n}
		return samples.Append(header.Append(buffer), size, at), station, thread * groups / threads
	}
	return plan
}

func threaded(stations, threads, channels uint64) []generate.Axis {
	return []generate.Axis{{Name: "antennas", Length: stations}, {Name: "threads", Length: threads}, {Name: "channels", Length: channels}}
}

// samplesInFrame is how many samples of time fill so many bytes.
func samplesInFrame(d *generate.Description, size uint64, coding generate.Coding) uint64 {
	sampleBits := coding.Bits * coding.Lanes << flag(coding.Complex, 0)
	d.Require(size%8 == 0 && 8*size%sampleBits == 0, "--data-size must be a multiple of 8 that holds whole samples, of %d bits each",
		sampleBits)
	return max(8*size/sampleBits, 1)
}
