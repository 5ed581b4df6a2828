package counter

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

const (
	// keptOutput is how many bytes of a command's output are looked at.
	keptOutput = 4096
	// pipeGrace is how long a child that outlives the command, such as ssh's
	// control master, may keep its output open.
	pipeGrace = 500 * time.Millisecond
)

// Shell prepares a user's command. When the context ends, so does its whole process group.
func Shell(ctx context.Context, text string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", text)
	cmd.WaitDelay = pipeGrace
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// A command prints one total and nothing else.
type command struct {
	name, text string
	loss       int // as in Series
	// digits is the most that it has printed before an exponent. Prometheus leaves out
	// only zeros there, but awk rounds to six digits.
	digits int
}

func (c *command) String() string { return c.name }

func (c *command) read(ctx context.Context) (reading Reading, _ error) {
	var output head
	cmd := Shell(ctx, c.text)
	cmd.Stdout = &output
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return reading, fmt.Errorf("it failed with %w: run it in a shell to see why", err)
	}
	text := strings.ToLower(strings.TrimSpace(string(output)))
	total, err := parseTotal(text)
	if err != nil {
		return reading, err
	}
	if mantissa, _, hasExponent := strings.Cut(text, "e"); hasExponent {
		c.digits = max(c.digits, len(strings.TrimLeft(strings.Replace(mantissa, ".", "", 1), "+0")))
		if total > 0 && c.digits < len(strconv.FormatUint(total, 10)) {
			reading.MayBeRounded = c.name
		}
	}
	reading.Totals = map[Series]uint64{{Source: c.name, Loss: c.loss}: total}
	return reading, nil
}

func parseTotal(text string) (uint64, error) {
	if exact, err := strconv.ParseUint(text, 10, 64); err == nil {
		return exact, nil
	}
	value, err := strconv.ParseFloat(text, 64)
	switch words := len(strings.Fields(text)); {
	case words != 1:
		return 0, fmt.Errorf("it must print one number, and printed %s", units.Count(words, "word"))
	case err != nil:
		return 0, errors.New("it must print one number, without a unit, quotes or separators")
	}
	return wholeCount(value)
}

// A head keeps the start of what is written to it.
type head []byte

func (h *head) Write(data []byte) (int, error) {
	*h = append(*h, data[:min(len(data), keptOutput-len(*h))]...)
	return len(data), nil
}
