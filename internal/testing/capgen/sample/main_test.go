package main

import (
	"bytes"
	"os"
	"testing"
)

func TestSampleIsCurrent(t *testing.T) {
	if stored, err := os.ReadFile("../../../../testdata/sample.pcap"); err != nil || !bytes.Equal(stored, sample()) {
		t.Errorf("testdata/sample.pcap is not current (%v): run go generate ./...", err)
	}
}
