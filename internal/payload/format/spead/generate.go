package spead

import (
	"fmt"
	"math/big"

	"github.com/udpreplay/udpreplay/internal/payload/generate"
	"github.com/udpreplay/udpreplay/internal/payload/loop"
)

// meerkatHeaderSize is that of eight items.
const meerkatHeaderSize = 72

// Generators make MeerKAT's L-band streams, and SKA-Low's station beams.
var Generators = []generate.Generator{
	{Name: "feng", Plan: planFEngines, Defaults: map[string]string{
		"antennas": "64", "channels": "4096", "channels-per-group": "16", "first-channel": "0", "spectra": "256",
		"sample-rate": "1712e6", "bits": "8", "data-size": "8192", "descriptors": "false"}},
	{Name: "digitiser", Plan: planDigitisers, Defaults: map[string]string{
		"antennas": "1", "polarisations": "2", "samples": "4096", "sample-rate": "1712e6", "bits": "10", "descriptors": "false"}},
	{Name: "station", Plan: planStations, Defaults: map[string]string{
		"antennas": "1", "beams": "1", "channels": "8", "first-channel": "64", "layout": "newer", "scan": "0"}},
}

var timestampDescriptor = descriptor{id: timestampItem, name: "timestamp", description: "Samples since the sync time", kind: 'u', bits: 48}

// syncAtMidnight is the same for one run after another, so their timestamps go on rising.
const syncAtMidnight = "sync=$(date -ud 00:00 +%s)"

// liveRule names the step only if the capture cannot show it.
func liveRule(d *generate.Description, steps, step uint64) string {
	rule := "spead:rate=" + d.Values["sample-rate"]
	if steps == 1 {
		rule += fmt.Sprintf(",step=%d", step)
	}
	return rule + "," + syncAtMidnight
}

// In both MeerKAT streams, heap counters begin with a round that is kept for descriptors.

func planFEngines(d *generate.Description) generate.Plan {
	antennas, channels, spectra := d.Number("antennas", 1, 1<<14), d.Number("channels", 1, 1<<20), d.Number("spectra", 1, 1<<16)
	perGroup, firstChannel := d.Number("channels-per-group", 1, 1<<20), d.Number("first-channel", 0, 1<<20)
	bits, groups, step := d.Bits("8", "4", "16"), d.Groups, 2*channels*spectra
	d.Require(firstChannel+groups*perGroup <= channels,
		"%d groups of %d channels, from channel %d on, need more than the %d channels there are",
		groups, perGroup, firstChannel, channels)
	heap := perGroup * spectra * 4 * bits / 8 // two polarisations, each complex
	size := min(heap, d.Number("data-size", 8, 1<<20))
	d.Require(size == heap || size%8 == 0, "--data-size must be a multiple of 8")
	pieces, sources := (heap+size-1)/size, antennas*groups
	plan := generate.Plan{Step: generate.SecondsOf(step, d.SampleRate()), Packets: pieces * sources, Sources: sources,
		Bytes: sources * (heap + pieces*meerkatHeaderSize), Largest: meerkatHeaderSize + size,
		Coding: generate.Coding{Bits: bits, BigEndian: true, Complex: true, Lanes: 2}, Samples: spectra,
		Shape: generate.Channelised("antennas", antennas, groups*perGroup)}
	plan.SampleRate = new(big.Rat).Quo(d.SampleRate(), loop.Fraction(2*channels, 1))
	hertz, _ := d.SampleRate().Float64()
	plan.Band = &generate.Band{Channels: channels, SampleRate: hertz, Spectra: true,
		ChannelOf: func(series uint64) uint64 { return firstChannel + series/2 }}
	plan.Steps = d.Length(plan.Step, 4, 1)
	plan.Rule = liveRule(d, plan.Steps, step)
	d.Require(plan.Steps < 1<<48/max(step, sources), "the timestamps or heap counters would not fit in 48 bits: ask for fewer steps")
	plan.Append = func(buffer []byte, n, packet uint64, samples *generate.Samples) ([]byte, uint64, uint64) {
		source, offset := packet%sources, packet/sources*size
		engine, group, length := source%antennas, source/antennas, min(size, heap-offset)
		buffer = Flavour48.AppendPiece(buffer, Piece{(n+1)*sources + source, heap, offset, length},
			Item{ID: timestampItem, Value: n * step}, Item{ID: engineItem, Value: engine},
			Item{ID: channelItem, Value: firstChannel + group*perGroup}, Item{ID: spectraItem, Addressed: true})
		at := generate.Place{Antenna: engine, Series: 2 * group * perGroup, Step: n, Offset: offset}
		return samples.Append(buffer, length, at), engine, group
	}
	if d.Switch("descriptors") {
		plan.Opening = func(group uint64) []byte {
			return descriptorHeap(group*antennas, timestampDescriptor,
				descriptor{id: engineItem, name: "feng_id", description: "The F-engine that sent the heap", kind: 'u', bits: 48},
				descriptor{id: channelItem, name: "frequency", description: "The heap's first channel", kind: 'u', bits: 48},
				descriptor{spectraItem, "feng_raw", "Voltages by channel, spectrum, polarisation and real or imaginary part", 'i',
					uint16(bits), []uint64{perGroup, spectra, 2, 2}})
		}
	}
	return plan
}

func planDigitisers(d *generate.Description) generate.Plan {
	polarisations, step, bits := d.Number("polarisations", 1, 2), d.Number("samples", 8, 1<<20), d.Bits("10", "2", "4", "8", "12", "16")
	d.Require(step%8 == 0, "--samples must be a multiple of 8")
	sources, groups, size, rate := d.Number("antennas", 1, 1<<14)*polarisations, d.Groups, step*bits/8, d.SampleRate()
	plan := generate.Plan{Step: generate.SecondsOf(step, rate), Packets: sources, Sources: sources * groups,
		Bytes: sources * (meerkatHeaderSize + size), Largest: meerkatHeaderSize + size,
		Coding: generate.Coding{Bits: bits, BigEndian: true, Lanes: 1}, SampleRate: rate, Samples: step,
		Shape: []generate.Axis{{Name: "antennas", Length: sources / polarisations}, {Name: "polarisations", Length: polarisations}}}
	plan.Steps = d.Length(plan.Step, 4096, groups) // each group then keeps its timestamps from pass to pass
	plan.Rule = liveRule(d, plan.Steps, step)
	d.Require(plan.Steps+groups < 1<<48/max(step, sources), "the timestamps or heap counters would not fit in 48 bits: ask for fewer steps")
	plan.Append = func(buffer []byte, n, source uint64, samples *generate.Samples) ([]byte, uint64, uint64) {
		antenna := source / polarisations
		buffer = Flavour48.AppendPiece(buffer, Piece{(n+groups)*sources + source, size, 0, size},
			Item{ID: timestampItem, Value: n * step}, Item{ID: digitiserItem, Value: antenna<<1 | source%polarisations},
			Item{ID: statusItem}, Item{ID: samplesItem, Addressed: true})
		return samples.Append(buffer, size, generate.Place{Antenna: antenna, Series: source % polarisations, Step: n}), antenna, n % groups
	}
	if d.Switch("descriptors") {
		plan.Opening = func(group uint64) []byte {
			return descriptorHeap(group*sources, timestampDescriptor,
				descriptor{id: digitiserItem, name: "digitiser_id", description: "The digitiser, with the polarisation in the lowest bit",
					kind: 'u', bits: 48},
				descriptor{id: statusItem, name: "digitiser_status", description: "Status flags, none of which is set", kind: 'u',
					bits: 48},
				descriptor{samplesItem, "adc_samples", "Voltages in order of time", 'i', uint16(bits), []uint64{step}})
		}
	}
	return plan
}

func planStations(d *generate.Description) generate.Plan {
	const size = stationSamples * 4 // two polarisations, each complex
	stations, beams, channels := d.Number("antennas", 1, 1<<14), d.Number("beams", 1, 1<<10), d.Number("channels", 1, 512)
	firstChannel, older, groups := d.Number("first-channel", 0, 511), d.Choice("layout", "newer", "older") == "older", d.Groups
	d.Require(firstChannel+channels <= 512, "a station has 512 channels: lower --channels or --first-channel")
	d.Require(groups <= beams*channels, "%d destinations need as many channels", groups)
	sources, rate := stations*beams*channels, big.NewRat(1e9, stationSampleTime)
	largest := uint64(len(StationHeader{Older: older}.Append(nil))) + size
	plan := generate.Plan{Step: generate.SecondsOf(stationSamples, rate), Packets: sources, Sources: sources,
		Bytes: sources * largest, Largest: largest, Shape: generate.Channelised("antennas", stations, beams*channels),
		Coding: generate.Coding{Bits: 8, Complex: true, Lanes: 2}, SampleRate: rate, Samples: stationSamples, Rule: "spead:now"}
	plan.Band = &generate.Band{Channels: 512, SampleRate: 2 * 512 * stationChannelStep,
		ChannelOf: func(series uint64) uint64 { return firstChannel + series/2%channels }}
	plan.Steps = d.Length(plan.Step, 64, 1)
	sync, scan := uint64(generate.Start.Unix()), d.Number("scan", 0, 1<<48-1)
	firstCounter := (sync - stationEpoch) * 1e9 / stationPacketTime
	if older {
		firstCounter = 0
		d.Require(plan.Steps < 1<<48/olderPacketTicks, "the timestamps would not fit in 48 bits: ask for fewer steps")
		d.Require(scan == 0, "the older layout has no scan ID")
		if plan.Steps == 1 {
			plan.Rule += fmt.Sprintf(",step=%d", olderPacketTicks)
		}
	}
	plan.Append = func(buffer []byte, n, source uint64, samples *generate.Samples) ([]byte, uint64, uint64) {
		station, logical := source%stations, source/stations
		buffer = StationHeader{Older: older, Counter: firstCounter + n, Sync: sync, Scan: scan, Length: size, Station: uint16(station + 1),
			LogicalChannel: uint16(logical), Beam: uint16(logical/channels + 1),
			Channel: uint16(firstChannel + logical%channels)}.Append(buffer)
		at := generate.Place{Antenna: station, Series: 2 * logical, Step: n}
		return samples.Append(buffer, size, at), station, logical * groups / (beams * channels)
	}
	return plan
}
