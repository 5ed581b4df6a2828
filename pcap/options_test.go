package pcap_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/pcap"
)

func TestMatch(t *testing.T) {
	all := capgen.Numbered(4, 8)
	for i, flow := range [][2]string{
		{"10.0.0.1:1", "239.1.1.1:7148"}, {"10.9.0.1:2", "239.1.1.2:7149"},
		{"192.0.2.1:0", "239.1.1.1:7150"}, {"[2001:db8::1]:1", "[ff02::1]:7148"},
	} {
		all[i].Src, all[i].Dst = netip.MustParseAddrPort(flow[0]), netip.MustParseAddrPort(flow[1])
	}
	for texts, chosen := range map[string]string{
		"dst=:7148": "03", "dst=:7149-7150": "12", "src=:0": "2", "src=10.1.2.3/8": "01", "src=10.0.0.0/8:2": "1",
		"dst=239.1.1.1": "02", "dst=239.1.1.1:7150": "2", "src=0.0.0.0/0": "012", "src=::/0": "3", "src=::1": "",
		"dst=ff02::1": "3", "dst=[ff02::1]": "3", "dst=[ff02::1]:7148": "3", "dst=[ff02::1]:9": "",
		"dst=ff02::/16:7148": "3", "dst=[ff02::]/16:7148": "3", "dst=[ff02::/16]:7148": "3",
		"dst=:7149 dst=:7150": "12", "src=10.0.0.0/8 dst=:7148 dst=:7150": "0",
	} {
		t.Run(texts, func(t *testing.T) {
			var want []pcap.Datagram
			for _, digit := range chosen {
				want = append(want, all[digit-'0'])
			}
			readWith(t, matches(t, strings.Fields(texts)...), plain(all)).
				expect(t, want, counts{"not_matched": uint64(len(all) - len(want))})
		})
	}
}

func TestBadMatch(t *testing.T) {
	for _, text := range []string{
		"", "dst", "dst=", "dst=:", "port=1", "dst=7148", "dst=:65536", "dst=:9-8", "dst=:1-", "dst=:-1",
		"src=10.0.0.0/33", "src=/8", "src=10.0.0", "src=[::1", "src=[]", "src=host:1", "src=10.0.0.1:",
	} {
		if _, err := pcap.ParseMatch(text); err == nil {
			t.Errorf("%q is accepted", text)
		}
	}
}

func TestSkipAndLimitCountChosenDatagrams(t *testing.T) {
	all := capgen.Numbered(8, 8)
	all[0], all[3] = asIPv6(all[0]), asIPv6(all[3])
	options := matches(t, "dst=:8888")
	options.Skip, options.Limit = 2, 3
	readWith(t, options, plain(all[:5]), plain(all[5:]), []byte("never read")).
		expect(t, all[4:7], counts{"not_matched": 2, "before_skip": 2})
}

func TestSplit(t *testing.T) {
	merged := capgen.Numbered(2, 0)
	merged[0].Payload = []byte("\x02a\x03bc\x01\x09d")
	var want []pcap.Datagram
	for _, payload := range []string{"\x02a", "\x03bc", "\x01", "\x09d"} {
		part := merged[0]
		part.Payload = []byte(payload)
		want = append(want, part)
	}
	options := pcap.Options{Split: func(payload []byte) int { return int(payload[0]) }}
	readWith(t, options, plain(merged)).expect(t, append(want, merged[1]), nil)
	options.Skip, options.Limit = 1, 2
	readWith(t, options, plain(merged)).expect(t, want[1:3], counts{"before_skip": 1})
}
