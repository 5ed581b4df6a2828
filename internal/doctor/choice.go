package doctor

import (
	"errors"
	"strings"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/route"
	"github.com/udpreplay/udpreplay/internal/tx/egress"
)

// A Choice is what --ibv would do with packets for another host.
type Choice struct {
	Backend string   `json:"backend"` // ibv or socket, as a replay reports it; none if it would fail
	Ports   []string `json:"ports"`   // those that it can use
	Text    string   `json:"text"`
}

// choose takes the steps of a replay, as far as they go without a destination.
func (r *Report) choose(via *route.Interface) Choice {
	if via != nil && !via.Up { // sockets refuse it too
		return failure(via.Name + " is down")
	}
	ports, err := route.RawPorts(via)
	if err != nil {
		return sockets(r.whyNoRawPort(via))
	}
	var usable, named []string
	var refusal Choice
	for i := range ports {
		if path, refused := tryPort(&ports[i], via); path != "" {
			usable = append(usable, ports[i].String())
			named = append(named, ports[i].String()+" with "+path)
		} else if refusal.Text == "" {
			refusal = refused
		}
	}
	if len(usable) == 0 {
		return refusal
	}
	text := "--ibv would use a raw-packet QP on " + strings.Join(named, " or ")
	if len(ports) > 1 {
		text += ", as the route or --interface decides"
	}
	if r.MemlockBytes != nil && *r.MemlockBytes < r.MemoryBytes {
		text += ", for a capture under " + units.Size(*r.MemlockBytes)
	}
	return Choice{"ibv", usable, text + "."}
}

// tryPort opens the real back end, and names the path that it took. If that
// fails, it says what --ibv does instead.
func tryPort(port *route.RDMAPort, via *route.Interface) (path string, instead Choice) {
	link := interfaceOf(port, via)
	if link == nil {
		return "", failure(port.Interfaces[0] + " is not in this network namespace")
	}
	switch path, err := egress.TryPort(port, link); {
	case err == nil:
		return path, Choice{}
	case errors.As(err, new(egress.Obstacle)):
		return "", sockets(err.Error())
	default:
		return "", failure(err.Error())
	}
}

func sockets(reason string) Choice {
	return Choice{"socket", []string{}, "--ibv would use kernel sockets: " + reason + "."}
}

func failure(reason string) Choice {
	return Choice{"none", []string{}, "--ibv would fail: " + reason + "."}
}

// whyNoRawPort is brief, since the checks have given the causes and the fixes.
func (r *Report) whyNoRawPort(via *route.Interface) string {
	switch {
	case r.Library == "":
		return "the verbs library is not loaded"
	case len(r.Ports) > 0:
		return "no raw-packet QP could be created"
	case via != nil:
		return via.Name + " has no RDMA device"
	}
	return "there is no RDMA device"
}
