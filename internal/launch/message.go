// Package launch sends from several hosts, through the user's launcher such as srun or mpirun.
//
// Each run is one launch. Its order goes out as a single argument, and each sender answers in
// JSON on its standard output. Nothing else can reach a sender but the launcher's signals, so the
// order names the start time, and SIGUSR1, which launchers pass on, asks for a stop.
package launch

import (
	"bytes"
	"encoding/base64"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/digest"
	"github.com/udpreplay/udpreplay/pcap"
	"github.com/udpreplay/udpreplay/replay"
)

// Flag is the hidden flag that carries an order, and makes the program a sender.
const Flag = "launched"

// A task is what the senders do once they have loaded.
type task int

const (
	describe task = iota
	play
	finish
)

// A Job is what all orders of a team have in common.
type Job struct {
	Args       []string // a replay's flags and operands
	WholeSteps bool
}

type order struct {
	Job
	Task task
	Run  replay.Run // gob leaves out its functions
	From replay.Position
}

// word has only characters that no launcher or remote shell takes for its own.
func (o order) word() (string, error) {
	var data bytes.Buffer
	err := gob.NewEncoder(&data).Encode(o)
	return base64.RawURLEncoding.EncodeToString(data.Bytes()), err
}

func parseOrder(word string) (o order, _ error) {
	if gob.NewDecoder(base64.NewDecoder(base64.RawURLEncoding, strings.NewReader(word))).Decode(&o) != nil {
		return o, errors.New("the order cannot be read: run the same version of udpreplay on every host")
	}
	return o, nil
}

// Loaded is what a sender knows of its source.
type Loaded struct {
	Contents replay.Contents
	Mode     replay.Mode
	Skipped  []pcap.Skipped
	Captures []digest.File
}

// A message has the sender's clock, and at most one of the other parts.
type message struct {
	Time     time.Time
	Hello    *hello             `json:",omitempty"`
	Ready    *string            `json:",omitempty"` // it has loaded; for a run, the description
	Notice   string             `json:",omitempty"`
	SoFar    *replay.Stats      `json:",omitempty"`
	Fault    *replay.FaultStart `json:",omitempty"`
	FaultEnd *replay.FaultEnd   `json:",omitempty"`
	Done     *outcome           `json:",omitempty"`
}

type hello struct {
	Host, Version string
	Shards        int
}

// An outcome is a sender's last message.
type outcome struct {
	Loaded   *Loaded `json:",omitempty"`
	Stats    replay.Stats
	Position replay.Position
	Failure  *failure `json:",omitempty"`
}

// A failure is a sender's error.
type failure struct {
	Text string
	Kind int // the place in kinds of the error that it matches, from 1
}

// ErrLate matches the error of a run for whose start a sender was not ready.
var ErrLate = errors.New("it was not ready at the start")

// errStopped is the error of a sender that a signal has stopped.
var errStopped = errors.New("a signal stopped it")

var kinds = []error{errStopped, ErrLate, replay.ErrInvalid, replay.ErrLost}

func newFailure(err error) *failure {
	if err == nil {
		return nil
	}
	return &failure{err.Error(), 1 + slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })}
}

func (f *failure) Error() string        { return f.Text }
func (f *failure) Is(target error) bool { return f.Kind > 0 && f.Kind == 1+slices.Index(kinds, target) }

const (
	// marker starts a line of a message, after any label that the launcher adds.
	marker = "udpreplay-sender "
	// mostPerLine keeps a line within the 1,024 bytes that srun forwards in one piece.
	mostPerLine = 800
	// A line ends in one of these.
	goesOn, ends = "+", "."
)

func writeMessage(to io.Writer, shard int, m message) error {
	text, err := json.Marshal(m)
	for len(text) > 0 && err == nil {
		part, ending := text, ends
		if len(part) > mostPerLine {
			part, ending = part[:mostPerLine], goesOn
		}
		_, err = fmt.Fprintf(to, "%s%d %s%s\n", marker, shard, part, ending)
		text = text[len(part):]
	}
	return err
}

// An assembler joins the lines of each shard's messages.
type assembler map[int]string

// add returns a message if the line ends one. It refuses a line that is not a sender's.
func (a assembler) add(line string) (shard int, _ *message, _ error) {
	_, line, _ = strings.Cut(strings.TrimRight(line, "\r\n"), marker)
	number, part, _ := strings.Cut(line, " ")
	if _, err := fmt.Sscan(number, &shard); err != nil {
		return 0, nil, err
	}
	if part, more := strings.CutSuffix(part, goesOn); more {
		a[shard] += part
		return shard, nil, nil
	}
	text := a[shard] + strings.TrimSuffix(part, ends)
	delete(a, shard)
	m := new(message)
	return shard, m, json.Unmarshal([]byte(text), m)
}
