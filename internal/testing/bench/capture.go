package main

import (
	"os"
	"path/filepath"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

// loopDatagrams is the length of the captures that loop, and what c/blast.c holds.
const loopDatagrams = 2048

// A capture is a file in the page cache, which lasts until its part ends.
type capture struct {
	path      string
	datagrams int
	size      int // of each payload
	fileBytes int64
}

// A schedule gives the time of each datagram, from the first.
type schedule func(n int) time.Duration

func steady(pps int) schedule {
	return func(n int) time.Duration { return time.Duration(n) * time.Second / time.Duration(pps) }
}

// numbered makes datagrams that begin with their number, dealt over so many destinations.
func (l *lab) numbered(datagrams, size, hosts int, due schedule) capture {
	payload := make([]byte, size)
	return l.writeCapture(datagrams, func(n int) pcap.Datagram {
		d := capgen.Nth(n, payload)
		d.Time, d.Src, d.Dst = capgen.Start.Add(due(n)), sender, destination(n%hosts)
		return d
	})
}

func (l *lab) loop(size, hosts int) capture {
	return l.numbered(loopDatagrams, size, hosts, steady(1e6))
}

// large makes a file of at least fileBytes; in a quick trial, of a tenth.
func (l *lab) large(fileBytes, size int) capture {
	if l.quick {
		fileBytes /= 10
	}
	const headers = 16 + 14 + 20 + 8 // record, Ethernet, IP, UDP
	return l.numbered(fileBytes/(headers+size)+1, size, 1, steady(1e6))
}

func (l *lab) writeCapture(datagrams int, nth func(n int) pcap.Datagram) capture {
	c := capture{path: filepath.Join(l.t.TempDir(), "capture.pcap"), datagrams: datagrams}
	file, err := os.Create(c.path)
	testenv.Must(l.t, err)
	defer file.Close()
	out := capgen.NewWriter(file)
	for n := range datagrams {
		d := nth(n)
		c.size = len(d.Payload)
		if err := out.Write(&d); err != nil {
			l.t.Fatal(err)
		}
	}
	testenv.Must(l.t, out.Flush())
	testenv.Must(l.t, file.Sync()) // or the kernel would write it back during a run
	info, err := file.Stat()
	testenv.Must(l.t, err)
	c.fileBytes = info.Size()
	return c
}
