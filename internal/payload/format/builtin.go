package format

import (
	"bytes"
	"embed"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/udpreplay/udpreplay/internal/payload/format/described"
	"github.com/udpreplay/udpreplay/internal/payload/generate"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
)

//go:embed descriptions
var descriptions embed.FS

// DescribedNames lists the formats that have a description.
func DescribedNames() (names []string) {
	for _, name := range Names() {
		if _, has := Description(name); has {
			names = append(names, name)
		}
	}
	return names
}

// Description is the text of a built-in one.
func Description(name string) ([]byte, bool) {
	text, err := descriptions.ReadFile("descriptions/" + name + ".toml")
	return text, err == nil
}

// builtIn makes the generator from the description, unless it is given one.
func builtIn(name string, hooks described.Hooks, generators ...generate.Generator) entry {
	text, _ := Description(name)
	description, err := described.Parse(bytes.NewReader(text))
	if err != nil {
		panic(fmt.Sprintf("%s.toml: %v", name, err))
	}
	description.Hooks = hooks
	if plain, _ := description.With(name, ""); generators == nil {
		generators = []generate.Generator{plain.Generator()}
	}
	return entry{name, func(options string) (loop.Loopable, error) { return description.With(name, options) }, generators}
}

var vdifHooks = described.Hooks{
	Frames: vdifStatedRate,
	Samples: func(frame []byte) float64 {
		channels, bits, parts := 1<<(frame[11]&31), int(frame[15]>>2&31+1), int(frame[15]>>7+1)
		return float64(8*(len(frame)-32+16*int(frame[3]>>6&1))) / float64(channels*bits*parts)
	},
	// Short records of other data can fit by chance, and real frames are long.
	Follows: func(previous, next []byte) bool {
		const shortestFrame, threadBits = 256, 0x3ff << 48
		return len(next) >= shortestFrame && (binary.LittleEndian.Uint64(previous[8:])^binary.LittleEndian.Uint64(next[8:]))&^threadBits == 0
	},
}

// vdifStatedRate is the frames per second that a header states, or 0. Only EDV 3 does, by
// the bandwidth of its one channel.
func vdifStatedRate(frame []byte) uint64 {
	const headerSize, edv3, sync = 32, 3, 0xACABFEED
	if len(frame) <= headerSize || frame[19] != edv3 || binary.LittleEndian.Uint32(frame[20:]) != sync {
		return 0
	}
	if legacy, oneChannel := frame[3]&0x40 != 0, frame[11]&31 == 0; legacy || !oneChannel {
		return 0
	}
	word := binary.LittleEndian.Uint32(frame[16:])
	hertz := uint64(word&(1<<23-1)) * 1000
	if inMHz := word>>23&1 != 0; inMHz {
		hertz *= 1000
	}
	bitsPerSecond, frameBits := 2*hertz*uint64(frame[15]>>2&31+1), 8*uint64(len(frame)-headerSize)
	if bitsPerSecond%frameBits != 0 || bitsPerSecond/frameBits > 1<<vdifFrameBits {
		return 0
	}
	return bitsPerSecond / frameBits
}

var codifHooks = described.Hooks{
	Frames: func(frame []byte) uint64 {
		perFrame, perPeriod := codifSamples(frame), binary.LittleEndian.Uint64(frame[32:])
		if perFrame == 0 || perPeriod%perFrame != 0 || perPeriod/perFrame > math.MaxUint32 {
			return 0
		}
		return perPeriod / perFrame
	},
	Samples: func(frame []byte) float64 { return float64(codifSamples(frame)) },
}

// codifSamples is how many samples of time a frame holds, or 0 if its header does not say.
func codifSamples(frame []byte) uint64 {
	sampleBits := uint64(frame[9]) * uint64(binary.LittleEndian.Uint16(frame[24:]))
	if isComplex := frame[10]&4 != 0; isComplex {
		sampleBits *= 2
	}
	if sampleBits == 0 {
		return 0
	}
	return 64 * uint64(binary.LittleEndian.Uint32(frame[28:])) / sampleBits
}

var psrHooks = described.Hooks{
	Samples: func(packet []byte) float64 { return float64(binary.LittleEndian.Uint16(packet[56:])) },
	Follow: map[string]func([]byte, uint64){"channel": func(packet []byte, change uint64) {
		firstFrequency, spacing := stream.Field{Offset: 24, Width: 8, LittleEndian: true}, binary.LittleEndian.Uint32(packet[20:])
		firstFrequency.Add(packet, change*uint64(spacing))
	}},
}
