package replay_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"github.com/udpreplay/udpreplay/pcap"
	"github.com/udpreplay/udpreplay/replay"
)

// A capture is loaded once, and played at two rates.
func Example() {
	receiver, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		log.Fatal(err)
	}
	defer receiver.Close()

	capture, err := pcap.Open(pcap.Options{}, "../testdata/sample.pcap")
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	player, err := replay.Open(ctx, capture, replay.Config{Destination: receiver.LocalAddr().(*net.UDPAddr).AddrPort()})
	if err != nil {
		log.Fatal(err)
	}
	defer player.Close()

	for _, run := range []replay.Run{{PPS: 10e3}, {Mbps: 100, Repeat: 10}} {
		stats, err := player.Run(ctx, run)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(stats.Packets, "packets,", stats.Bytes, "bytes")
	}
	// Output:
	// 150 packets, 15000 bytes
	// 1500 packets, 150000 bytes
}
