package main

import (
	"bytes"
	"os"
	"testing"
)

func TestSamplesAreCurrent(t *testing.T) {
	for name, content := range samples {
		if stored, err := os.ReadFile("../../../../testdata/" + name); err != nil || !bytes.Equal(stored, content()) {
			t.Errorf("testdata/%s is not current (%v): run go generate ./...", name, err)
		}
	}
}
