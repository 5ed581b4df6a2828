package pcap_test

import (
	"context"
	"fmt"
	"log"

	"github.com/udpreplay/udpreplay/pcap"
)

func Example() {
	port, err := pcap.ParseMatch("dst=:8888")
	if err != nil {
		log.Fatal(err)
	}
	capture, err := pcap.Open(pcap.Options{Match: []pcap.Match{port}, Skip: 10, Limit: 2}, "../testdata/sample.pcap")
	if err != nil {
		log.Fatal(err)
	}
	report, err := capture.Read(context.Background(), func(d *pcap.Datagram) error {
		fmt.Println(d.Time.UTC().Format("15:04:05.000"), d.Dst, len(d.Payload))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, skipped := range report.Skipped {
		fmt.Println(skipped.Reason, skipped.Packets)
	}
	// Output:
	// 22:13:20.010 127.0.0.1:8888 100
	// 22:13:20.011 127.0.0.1:8888 100
	// before_skip 10
}
