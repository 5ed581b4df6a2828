// Command sample writes testdata/sample.pcap, the capture that the manual uses.
package main

//go:generate go run . ../../../../testdata/sample.pcap

import (
	"fmt"
	"log"
	"os"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
)

// sample is 150 readable lines of 100 bytes, 1 ms apart, to 127.0.0.1:8888.
func sample() []byte {
	datagrams := capgen.Numbered(150, 0)
	for i := range datagrams {
		datagrams[i].Payload = fmt.Appendf(nil, "%-99s\n", fmt.Sprintf("udpreplay sample: packet %d of %d", i+1, len(datagrams)))
	}
	return capgen.Plain.Bytes(capgen.Records(datagrams)...)
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: sample FILE")
	}
	if err := os.WriteFile(os.Args[1], sample(), 0o644); err != nil {
		log.Fatal(err)
	}
}
