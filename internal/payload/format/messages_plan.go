package format

import (
	"fmt"
	"net/netip"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/stream"
	"github.com/udpreplay/udpreplay/pcap"
)

func (m messageCounter) NewPlanner() stream.RulePlanner {
	if m.step != 0 {
		return m.counter.NewPlanner()
	}
	return &messagePlanner{rule: m, flows: map[stream.Key]*messageFlow{}, hosts: map[messageHostKey]*messageHost{}}
}

// A messagePlanner follows the numbers of each flow, and those of each host, which may deal them over its flows.
type messagePlanner struct {
	rule     messageCounter
	flows    map[stream.Key]*messageFlow
	hosts    map[messageHostKey]*messageHost
	order    []*messageHost
	overflow bool
}

type messageHostKey struct {
	address netip.Addr
	id      stream.Identity
}

type messageHost struct {
	joined messageFeed
	flows  []*messageFlow
}

type messageFlow struct {
	key  stream.Key
	host *messageHost
	own  messageFeed
	feed *messageFeed // its own or its host's, once that is decided
}

// A messageFeed is a run of message numbers. Its High is the position after the last message.
type messageFeed struct {
	stream.Leg
	begun bool
	// Of the packets after the first that repeat nothing, continuing began at High.
	packets, continuing uint64
	// A number far from the others counts only once the next packet begins at afterFar.
	afterFar uint64
}

func (f *messageFeed) add(index uint64, h *stream.Header, messages uint64, payload []byte) {
	const far, furthest = 1 << 24, 1 << 60
	if !f.begun {
		f.begun, f.Origin, f.Bits, f.High = true, h.Count, h.Bits, int64(messages)
		f.Add(h.Count, 0, index, payload)
		return
	}
	ahead := stream.Difference(h.Count, f.Origin+uint64(f.High), h.Bits)
	confirmed := h.Count == f.afterFar && stream.Magnitude(f.High)|stream.Magnitude(ahead) < furthest
	f.afterFar = stream.LowBits(h.Count+messages, h.Bits)
	from := f.High + ahead
	if stream.Magnitude(ahead) > far && !confirmed {
		f.packets++
		return
	}
	if repeats := f.Low <= from && from < f.High && from+int64(messages) <= f.High; !repeats {
		f.packets++
	}
	if ahead == 0 {
		f.continuing++
	}
	f.High = max(f.High, from+int64(messages))
	if messages > 0 {
		f.Low = min(f.Low, from)
		f.Add(h.Count, from, index, payload)
	}
}

// messagesIn takes all ones, which end a MoldUDP session, for none.
func (p *messagePlanner) messagesIn(payload []byte) uint64 {
	if count := p.rule.count.Get(payload); count != p.rule.count.Most() && count <= maxPayload {
		return count
	}
	return 0
}

func messageKey(d *pcap.Datagram, h *stream.Header) stream.Key {
	return stream.Key{Flow: frame.Flow{Src: d.Src, Dst: d.Dst}, ID: h.ID}
}

func (p *messagePlanner) Observe(index uint64, d *pcap.Datagram) bool {
	h, ok := p.rule.counter.Read(d.Payload)
	if !ok {
		return false
	}
	key := messageKey(d, &h)
	flow := p.flows[key]
	if flow == nil && len(p.flows) == stream.MaxSubstreams {
		p.overflow = true
		return true
	}
	if flow == nil {
		flow = p.addFlow(key)
	}
	messages := p.messagesIn(d.Payload)
	flow.own.add(index, &h, messages, d.Payload)
	flow.host.joined.add(index, &h, messages, d.Payload)
	return true
}

func (p *messagePlanner) addFlow(key stream.Key) *messageFlow {
	hostKey := messageHostKey{key.Src.Addr(), key.ID}
	host := p.hosts[hostKey]
	if host == nil {
		host = &messageHost{}
		p.hosts[hostKey], p.order = host, append(p.order, host)
	}
	flow := &messageFlow{key: key, host: host}
	p.flows[key], host.flows = flow, append(host.flows, flow)
	return flow
}

// settle joins a host's flows if more of their packets then continue the one before. It
// returns one flow for each feed.
func (h *messageHost) settle() []*messageFlow {
	var apart uint64
	for _, flow := range h.flows {
		flow.feed = &flow.own
		apart += flow.own.continuing
	}
	if h.joined.continuing <= apart {
		return h.flows
	}
	for _, flow := range h.flows {
		flow.feed = &h.joined
	}
	return h.flows[:1]
}

func (p *messagePlanner) Plan(meter *stream.Meter) (*stream.RulePlan, error) {
	if p.overflow {
		return nil, stream.ErrTooManySources
	}
	var (
		flows               []*messageFlow
		legs                []*stream.Leg
		continuing, packets uint64
	)
	for _, host := range p.order {
		flows = append(flows, host.settle()...)
	}
	for _, flow := range flows {
		legs = append(legs, &flow.feed.Leg)
		continuing, packets = continuing+flow.feed.continuing, packets+flow.feed.packets
	}
	if 4*continuing < 3*packets {
		return nil, fmt.Errorf("most packets do not begin with the number at which the one before ended; "+
			"check both fields, or say what a pass adds: %s+STEP", p.rule.place)
	}
	stream.GroupLegs(legs)
	plan := &stream.RulePlan{Place: p.place}
	var steps stream.StepList
	for _, flow := range flows {
		name, copies := stream.FlowName(flow.key.Flow), flow.feed.Copies
		if label := p.rule.Numbering().Label; label != nil {
			name += label(flow.key.ID)
		}
		steps.Add(name, fmt.Sprintf("each pass adds %d messages%s", copies.Span(), copies.Note()))
		plan.HasGaps = plan.HasGaps || copies.HasGaps
	}
	plan.Steps = steps.Lines()
	plan.Clock = &stream.Clock{Ordinal: true, Measured: meter.Time(func(key stream.Key, _ bool) uint64 {
		if flow := p.flows[key]; flow != nil {
			return flow.feed.Copies.Span()
		}
		return 0
	})}
	return plan, nil
}

func (p *messagePlanner) place(edits []stream.Edit, index uint64, d *pcap.Datagram) (stream.Role, []stream.Edit) {
	h, ok := p.rule.counter.Read(d.Payload)
	flow := p.flows[messageKey(d, &h)]
	if !ok || flow == nil {
		return stream.Body, edits
	}
	feed := flow.feed
	if len(feed.Copies.Legs) > 1 {
		from := feed.Place(index, h.Count)
		if !feed.Keeps(from) || !feed.Keeps(from+int64(p.messagesIn(d.Payload))) {
			return stream.Trimmed, edits
		}
	}
	return stream.Body, append(edits, p.rule.field.Edit(feed.Copies.Span()))
}
