package pcap

import (
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
)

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

// A selector chooses datagrams by time and by address, and leaves out copies.
type selector struct {
	window window
	filter endpoint.Filter
	copies copyFinder
	decap  bool
}

func newSelector(options *Options) selector {
	s := selector{window: newWindow(options.From, options.Until), copies: newCopyFinder(options), decap: options.Decap}
	for _, m := range options.Match {
		s.filter = append(s.filter, m.match)
	}
	return s
}

// excludes says why a datagram is left out for its time or addresses, or else accepted.
func (s *selector) excludes(d *Datagram, at time.Time) reason {
	why := s.window.excludes(at)
	if why == accepted && !s.filter.Passes(d.Src, d.Dst, true) {
		return notMatched
	}
	return why
}

// explain gives the reason under which to count a packet that cannot be delivered.
// It is no loss if what is known of it shows that it was not asked for.
func (s *selector) explain(p *ipPacket, at time.Time, why reason) reason {
	if why == notUDP {
		return why
	}
	if outside := s.window.excludes(at); outside != accepted {
		return outside
	}
	src, dst, portsKnown := p.endpoints()
	mayBeTunnel := isTunnel(p.protocol) || s.decap && (!portsKnown || isTunnelPort(dst.Port()))
	if p.src.IsValid() && !mayBeTunnel && !s.filter.Passes(src, dst, portsKnown) {
		return notMatched
	}
	return why
}
