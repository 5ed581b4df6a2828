package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// A probe says what to observe beyond the count and the rate.
type probe struct {
	times  bool
	memory bool
	// idled runs the sender on a host that has been left alone, in place of touchMemory.
	idled bool
	// during is called once datagrams flow. It does not go with memory, which
	// puts another process in the sender's place.
	during func(sender *os.Process)
}

// A delivery is what came of one run of a sender.
type delivery struct {
	count    int
	pps      float64 // as the receiver read them
	arrivals []arrival

	launched  time.Time
	peakBytes float64
	stdout    []byte
}

// deliver runs a contender against the sink. Its error is the contender's.
func (l *lab) deliver(c contender, j job, p probe) (d delivery, err error) {
	words, mode, peakFile := c.command(j), "count", filepath.Join(os.TempDir(), "peak-bytes")
	if p.times {
		mode = "time"
	}
	if p.memory {
		words = append([]string{l.compiled("peak"), peakFile}, words...)
	}
	debug.FreeOSMemory() // now, and not in the background of the run
	if p.idled {
		time.Sleep(l.length(idleTime))
	} else if p.memory { // not for small captures: giving memory back may stall the host
		l.touchMemory(2 * int(j.capture.fileBytes))
	}

	var sinkErrors, stdout, stderr bytes.Buffer
	sink := l.pinned(l.receiverCPU, l.compiled("sink"), strconv.Itoa(int(receiver.Port())), mode)
	sink.Stderr = &sinkErrors
	pipe, err := sink.StdoutPipe()
	testenv.Must(l.t, err)
	l.link.AtFar(func() { testenv.Must(l.t, sink.Start()) })
	fromSink := bufio.NewReader(pipe)
	if _, err := fromSink.ReadString('\n'); err != nil {
		l.t.Fatalf("sink: %v: %s", sink.Wait(), &sinkErrors)
	}

	send := l.pinned(l.senderCPU, words...)
	send.Stdout, send.Stderr = &stdout, &stderr
	d.launched = time.Now()
	testenv.Must(l.t, send.Start())
	read := make(chan error)
	go func() {
		if _, err := fromSink.ReadString('\n'); err == nil && p.during != nil {
			p.during(send.Process)
		}
		read <- d.readSink(fromSink, p.times)
	}()
	sendErr := send.Wait()
	d.stdout = stdout.Bytes()
	_ = sink.Process.Signal(syscall.SIGTERM) // if it has ended, Wait tells why
	readErr, sinkErr := <-read, sink.Wait()
	switch {
	case sendErr != nil:
		return d, fmt.Errorf("%w: %s", sendErr, firstLine(stderr.String()))
	case sinkErr != nil:
		return d, fmt.Errorf("at the receiver: %w: %s", sinkErr, strings.TrimSpace(sinkErrors.String()))
	}
	testenv.Must(l.t, readErr)
	d.peakBytes = math.NaN()
	if p.memory && !l.hugePagePool {
		text, err := os.ReadFile(peakFile)
		testenv.Must(l.t, err)
		d.peakBytes, err = strconv.ParseFloat(string(text), 64)
		testenv.Must(l.t, err)
	}
	return d, nil
}

func (d *delivery) readSink(from *bufio.Reader, times bool) error {
	if _, err := fmt.Fscanln(from, &d.count, &d.pps); err != nil || !times {
		return err
	}
	d.arrivals = make([]arrival, d.count)
	return binary.Read(from, binary.NativeEndian, d.arrivals)
}

// secondsToFirst needs probe.times, and a delivery without an error.
func (d *delivery) secondsToFirst() float64 {
	return time.Unix(0, d.arrivals[0].Nanoseconds).Sub(d.launched).Seconds()
}

// A summary is the part of udpreplay's JSON that is used here.
type summary struct {
	Packets   int
	Seconds   float64
	PPS       float64
	Underruns int
}

func (l *lab) summaryOf(stdout []byte) (s summary) {
	testenv.Must(l.t, json.Unmarshal(stdout, &s))
	return s
}
