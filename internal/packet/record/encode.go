package record

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
)

const (
	maxTemplates = 1 << 14 // bounds the memory that ever new sources can take
	// mostOverhead is what a record has beside its payload, for IPv6.
	mostOverhead = recordHeader + frame.EthernetHeader + frame.IPv6Header + frame.UDPHeader
)

// An encoder makes records.
type encoder struct {
	templates  map[frame.Flow]*frame.Template
	latestFlow frame.Flow
	latest     *frame.Template
}

func newEncoder() encoder { return encoder{templates: map[frame.Flow]*frame.Template{}} }

// append adds a record to a buffer that has room for it. It allocates only for a new pair of addresses.
func (e *encoder) append(buffer []byte, at time.Time, src, dst netip.AddrPort, payload []byte) ([]byte, error) {
	if !dst.IsValid() || len(payload) > frame.MaxPayload(dst.Addr()) {
		return buffer, fmt.Errorf("record: no UDP datagram carries %d bytes to %v", len(payload), dst)
	}
	template := e.template(frame.Flow{Src: src, Dst: dst})
	start, length := len(buffer), template.Len()+len(payload)
	buffer = buffer[:start+recordHeader+length]
	record := buffer[start:]
	le.PutUint32(record[0:], uint32(max(at.Unix(), 0)))
	le.PutUint32(record[4:], uint32(at.Nanosecond()))
	le.PutUint32(record[8:], uint32(length))
	le.PutUint32(record[12:], uint32(length))
	copy(record[recordHeader+template.Len():], payload)
	template.Fill(record[recordHeader:], 0)
	return buffer, nil
}

func (e *encoder) template(flow frame.Flow) *frame.Template {
	if flow == e.latestFlow {
		return e.latest
	}
	template := e.templates[flow]
	if template == nil {
		if len(e.templates) == maxTemplates {
			clear(e.templates)
		}
		template = frame.NewTemplate(frame.Unrouted(flow.Src, flow.Dst))
		e.templates[flow] = template
	}
	e.latestFlow, e.latest = flow, template
	return template
}

// recordLength is that of the first record, with its header.
func recordLength(records []byte) int { return recordHeader + int(le.Uint32(records[8:])) }
