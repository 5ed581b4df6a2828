package fault

import (
	"encoding/binary"
	"net/netip"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

// Random payloads often look like RTP, each with an SSRC of its own.
func TestAddressesCanBeAimedAtAmongTooManySources(t *testing.T) {
	const size = 60_000
	sampler, d := NewSampler(), pcap.Datagram{Payload: make([]byte, size)}
	d.Payload[0], d.Payload[1] = 0x80, 96
	var numbers []uint32
	for i := range mostSampleBytes/size + 100 {
		d.Dst = netip.AddrPortFrom(netip.IPv6Loopback(), uint16(1+i%2))
		binary.BigEndian.PutUint32(d.Payload[8:], uint32(i))
		numbers = append(numbers, sampler.Number(&d))
	}
	rule, _ := Parse("dst=:2,silence")
	_, err := sampler.Aim(&rule)
	testenv.Must(t, err)
	for i, number := range numbers {
		if rule.Samples[number] != (i%2 == 1) {
			t.Fatalf("it is wrong about packet %d", i)
		}
	}
	rule, _ = Parse("ssrc=1,silence")
	if _, err := sampler.Aim(&rule); err == nil {
		t.Error("it aims at a field that it has stopped reading")
	}
}
