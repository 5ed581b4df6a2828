// Command sample writes the captures in testdata, which the manual uses.
package main

//go:generate go run . ../../../../testdata

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
)

// sample is 150 readable lines of 100 bytes, 1 ms apart, to 127.0.0.1:8888.
func sample() []byte {
	datagrams := capgen.Numbered(150, 0)
	for i := range datagrams {
		datagrams[i].Payload = fmt.Appendf(nil, "%-99s\n", fmt.Sprintf("udpreplay sample: packet %d of %d", i+1, len(datagrams)))
	}
	return capgen.Plain.Bytes(capgen.Records(datagrams)...)
}

// antenna is one F-engine with descriptors: 8 small heaps of two packets, to 127.0.0.1:7148.
func antenna() []byte {
	engine := streamgen.Instrument{Format: "feng", Parameters: "antennas=1 channels-per-group=2 data-size=1024 descriptors=true"}
	return capgen.Plain.Bytes(capgen.Records(engine.Datagrams(8))...)
}

var samples = map[string]func() []byte{"sample.pcap": sample, "antenna.pcap": antenna}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: sample FOLDER")
	}
	for name, content := range samples {
		if err := os.WriteFile(filepath.Join(os.Args[1], name), content(), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}
