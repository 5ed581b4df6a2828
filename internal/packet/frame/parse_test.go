package frame_test

import (
	"bytes"
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/pcap"
)

var parseSamples = []pcap.Datagram{
	{Src: netip.MustParseAddrPort("192.0.2.1:5"), Dst: netip.MustParseAddrPort("239.1.0.1:7148"), Payload: []byte("odd")},
	{Src: netip.MustParseAddrPort("[2001:db8::1]:5"), Dst: netip.MustParseAddrPort("[ff05::1]:7148"), Payload: []byte("odd")},
}

func builtFrame(d pcap.Datagram, tags ...frame.Tag) []byte {
	template := frame.NewTemplate(frame.Headers{Flow: frame.Flow{Src: d.Src, Dst: d.Dst}, Tags: tags})
	built := append(make([]byte, template.Len()), d.Payload...)
	template.Fill(built, 7)
	return built
}

func sampleFrame(n int, tags ...frame.Tag) []byte {
	return builtFrame(pcap.Datagram{Src: parseSamples[n].Src, Dst: parseSamples[n].Dst, Payload: parseSamples[n].Payload}, tags...)
}

func TestParseFindsTheDatagram(t *testing.T) {
	for n, want := range parseSamples {
		withOptions := capgen.IPOf(&want)
		withOptions.Options = 1
		for name, data := range map[string][]byte{
			"padded":  append(sampleFrame(n), 1, 2, 3),
			"tagged":  sampleFrame(n, frame.Tag{Protocol: 0x88a8, ID: 1}, frame.Tag{Protocol: 0x8100, ID: 2}),
			"options": capgen.Ethernet(withOptions.Packet(sampleFrame(n)[len(sampleFrame(n))-11:])),
		} {
			var got pcap.Datagram
			if err := frame.Parse(&got, data, false); err != nil || got.Src != want.Src || got.Dst != want.Dst || !bytes.Equal(got.Payload, want.Payload) {
				t.Errorf("%s to %v: %v, %v", name, want.Dst, got, err)
			}
		}
	}
}

func TestParseRefusesDamage(t *testing.T) {
	var got pcap.Datagram
	for n, sample := range parseSamples {
		good := sampleFrame(n)
		for length := range good {
			if err := frame.Parse(&got, good[:length], false); !errors.Is(err, frame.ErrLength) {
				t.Errorf("cut to %d bytes: %v", length, err)
			}
		}
		for at := 26; at < len(good); at++ { // addresses, ports, length, checksum and payload
			bad := slices.Clone(good)
			bad[at] ^= 0x10
			if frame.Parse(&got, bad, false) == nil {
				t.Errorf("took a frame to %v with byte %d changed", sample.Dst, at)
			}
		}
		fragment := capgen.Ethernet(capgen.IPOf(&sample).Fragment(make([]byte, 16), 0, true))
		if err := frame.Parse(&got, fragment, false); !errors.Is(err, frame.ErrFragment) {
			t.Errorf("a fragment: %v", err)
		}
	}
}

func TestVerdictSparesOnlyTheChecksums(t *testing.T) {
	var got pcap.Datagram
	for n, sample := range parseSamples {
		changed := sampleFrame(n)
		changed[len(changed)-1]++
		if err := frame.Parse(&got, changed, true); err != nil || got.Src != sample.Src || got.Dst != sample.Dst || len(got.Payload) != len(sample.Payload) {
			t.Errorf("to %v: %v, %v", sample.Dst, got, err)
		}
		if err := frame.Parse(&got, changed[:len(changed)-1], true); !errors.Is(err, frame.ErrLength) {
			t.Errorf("cut short, to %v: %v", sample.Dst, err)
		}
		if err := frame.Parse(&got, capgen.Ethernet(capgen.IPOf(&sample).Fragment(sampleFrame(n)[len(changed)-11:], 0, true)), true); !errors.Is(err, frame.ErrFragment) {
			t.Errorf("a fragment to %v: %v", sample.Dst, err)
		}
		clear(changed[len(changed)-len(sample.Payload)-2:][:2])
		if err := frame.Parse(&got, changed, true); (err == nil) != sample.Dst.Addr().Is4() {
			t.Errorf("with no checksum, to %v: %v", sample.Dst, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for n := range parseSamples {
		f.Add(sampleFrame(n))
		f.Add(sampleFrame(n, frame.Tag{Protocol: 0x8100}))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, again pcap.Datagram
		var trusted pcap.Datagram
		trustedErr := frame.Parse(&trusted, slices.Clip(data), true)
		if err := frame.Parse(&first, slices.Clip(data), false); err != nil {
			if trustedErr == nil && !errors.Is(err, frame.ErrChecksum) {
				t.Errorf("with the card's verdict it is taken, and else: %v", err)
			}
			return
		}
		if trustedErr != nil || !reflect.DeepEqual(trusted, first) {
			t.Errorf("with the card's verdict %v is %v, %v", first, trusted, trustedErr)
		}
		if err := frame.Parse(&again, builtFrame(first), false); err != nil || again.Src != first.Src || again.Dst != first.Dst || !bytes.Equal(again.Payload, first.Payload) {
			t.Errorf("%v became %v, %v", first, again, err)
		}
	})
}
