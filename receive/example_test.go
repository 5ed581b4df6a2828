package receive_test

import (
	"context"
	"fmt"
	"log"

	"github.com/udpreplay/udpreplay/pcap"
	"github.com/udpreplay/udpreplay/receive"
	"github.com/udpreplay/udpreplay/replay"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A capture is replayed with some loss on purpose, and the receiver finds exactly that.
func Example() {
	ctx := context.Background()
	capture := must(pcap.Open(pcap.Options{}, "../testdata/sample.pcap"))
	receiver := must(receive.Open(ctx, receive.Config{Expect: capture}))
	defer receiver.Close()
	player := must(replay.Open(ctx, capture, replay.Config{Destination: receiver.Endpoints()[0]}))
	defer player.Close()

	sending, done := context.WithCancel(ctx)
	go func() {
		defer done()
		stats := must(player.Run(ctx, replay.Run{PPS: 10e3, Faults: replay.Faults{Drop: 0.02}}))
		fmt.Println("sent", stats.Packets, "and dropped", stats.Dropped)
	}()
	result := must(receiver.Run(sending, receive.Limits{}))
	fmt.Println("received", result.Packets, "and missed", result.Missing)
	fmt.Println(result.Verdict)
	// Output:
	// sent 146 and dropped 4
	// received 146 and missed 4
	// the check failed: 4 missing packets
}
