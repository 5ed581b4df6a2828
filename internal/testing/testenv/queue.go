package testenv

import (
	"os/exec"
	"strings"
	"testing"
)

// Shape gives an interface a tbf queue with those parameters.
func Shape(t testing.TB, name, parameters string) {
	t.Helper()
	if exec.Command(Program(t, "tc", "iproute2"), strings.Fields("qdisc add dev "+name+" root tbf "+parameters)...).Run() != nil {
		Missing(t, "the tbf queueing discipline")
	}
}

// CheckDropsBelow sends through a bridge, macvlan, vlan or bond, on top of a link with a
// narrow queue. Every packet must arrive, or be counted as dropped. It needs Isolate.
func CheckDropsBelow(t testing.TB, kind string) {
	const packets = 2000
	link, program := NewLink(t, 0, 1500), Program(t, "ip", "iproute2")
	ip := func(commands string) {
		for command := range strings.SplitSeq(commands, ";") {
			if exec.Command(program, strings.Fields(command)...).Run() != nil {
				Missing(t, "interfaces of the type "+kind)
			}
		}
	}
	ip(map[string]string{
		"bridge":  "link add up0 type bridge; link set near0 master up0",
		"macvlan": "link add link near0 up0 type macvlan",
		"vlan":    "link add link near0 up0 type vlan id 7",
		"bond":    "link add up0 type bond; link set near0 down; link set near0 master up0",
	}[kind] + "; address add 203.0.113.1/24 dev up0; link set up0 up")
	link.AtFar(func() {
		if kind == "vlan" {
			ip("link add link far0 up0 type vlan id 7; link set up0 up; address add 203.0.113.2/24 dev up0")
		} else {
			ip("address add 203.0.113.2/24 dev far0")
		}
	})
	AwaitCarrier(t, "up0")
	Shape(t, link.Near.Name, "rate 10mbit burst 16k limit 30k")
	sink := link.Listen(7148)
	result := Run(t, Udpreplay(t, "--json", "--strict", "--host", "203.0.113.2", "--port", "7148", "--repeat", "2000", "200"))
	var summary struct {
		Drops int `json:"interface_drops"`
	}
	result.Summary(&summary)
	result.Expect(3*min(summary.Drops, 1), "the tbf queue on near0")
	sink.Await(packets - summary.Drops)
}
