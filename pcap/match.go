package pcap

import "github.com/udpreplay/udpreplay/internal/packet/endpoint"

// A Match chooses datagrams by their source or by their destination. The zero
// Match holds for every source.
type Match struct{ match endpoint.Match }

// ParseMatch reads "src=ADDR[/BITS][:PORT[-PORT]]", or the same after "dst=".
// The address or the ports may be left out. An IPv6 address stands in brackets
// if ports follow: "dst=[ff02::1]:7148", "dst=[ff02::]/16:7148". With "src!=" or
// "dst!=", the match is negated: it leaves out the datagrams that fit.
func ParseMatch(text string) (Match, error) {
	match, err := endpoint.ParseMatch(text)
	return Match{match}, err
}
