package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode"

	"golang.org/x/term"
)

const (
	progressInterval = 500 * time.Millisecond
	shortestInterval = 10 * time.Millisecond // for --interval
	eraseLine        = "\r\x1b[K"
	// stopPatience is how long a write may stand still once a command has been told to stop.
	stopPatience = 5 * time.Second
)

// A console sends results to stdout and all else to stderr. Any goroutine may use it.
type console struct {
	json   bool // --json: stdout holds only JSON objects
	events bool // --json=events: also one for being ready, and one for an error
	quiet  bool // --quiet: no notices and no progress

	stdout, stderr io.Writer

	mu            sync.Mutex
	progressShown bool
	writeErr      error
	// readerGone, if set, is called when stdout is a pipe that its reader has closed.
	readerGone func()
	stopping   <-chan struct{} // closed when the command is told to stop; may be nil
	stalled    []io.Writer     // given up since then
}

func newConsole(stdout, stderr io.Writer) *console {
	return &console{stdout: stdout, stderr: stderr}
}

// printf writes results for people, and so nothing under --json. The caller
// escapes text that came from a file or a peer.
func (c *console) printf(format string, args ...any) {
	if !c.json {
		c.write(c.stdout, fmt.Sprintf(format, args...))
	}
}

// printJSON writes one result for scripts, and so nothing without --json.
func (c *console) printJSON(result any) {
	if !c.json {
		return
	}
	line, err := json.Marshal(result)
	if err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.writeErr = err
		return
	}
	c.write(c.stdout, string(line)+"\n")
}

// noticef says what is going on, unless --quiet.
func (c *console) noticef(format string, args ...any) {
	if !c.quiet {
		c.warnf(format, args...)
	}
}

// warnf says what the user must not miss, even under --quiet.
func (c *console) warnf(format string, args ...any) {
	c.write(c.stderr, "udpreplay: "+escape(fmt.Sprintf(format, args...))+"\n")
}

func (c *console) write(to io.Writer, text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.eraseProgress()
	if err := c.writeOrGiveUp(to, text); err != nil && to == c.stdout {
		c.writeErr = err
		if errors.Is(err, syscall.EPIPE) && c.readerGone != nil {
			c.readerGone()
		}
	}
}

var errStalled = errors.New("its reader has stopped reading")

// writeOrGiveUp keeps a full pipe from holding up the clean-up after a signal.
func (c *console) writeOrGiveUp(to io.Writer, text string) error {
	if slices.Contains(c.stalled, to) {
		return errStalled
	}
	written := make(chan error, 1)
	go func() {
		_, err := io.WriteString(to, text)
		written <- err
	}()
	select {
	case err := <-written:
		return err
	case <-c.stopping:
	}
	select {
	case err := <-written:
		return err
	case <-time.After(stopPatience):
		c.stalled = append(c.stalled, to)
		return errStalled
	}
}

// outliveReader is for a command that has other work than to print. It goes on when
// nothing reads stdout any more.
func (c *console) outliveReader() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readerGone = nil
}

// failure is the error of a result that could not be printed.
func (c *console) failure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if errors.Is(c.writeErr, syscall.EPIPE) {
		return interruption{syscall.SIGPIPE}
	}
	if c.writeErr != nil {
		return fmt.Errorf("print the result: %w", c.writeErr)
	}
	return nil
}

// showProgress keeps line's text on the terminal's last row until stop is
// called. It does nothing in a pipe.
func (c *console) showProgress(line func() string) (stop func()) {
	if c.quiet || terminalWidth(c.stderr) == 0 {
		return func() {}
	}
	stopDrawing := eachInterval(progressInterval, func(time.Time, time.Duration, time.Duration) { c.drawProgress(line()) })
	return sync.OnceFunc(func() {
		stopDrawing()
		c.drawProgress("")
	})
}

func (c *console) drawProgress(line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.eraseProgress()
	if line != "" {
		// A line that wrapped could not be erased.
		_, _ = fmt.Fprintf(c.stderr, "%.*s", max(terminalWidth(c.stderr)-1, 0), escape(line))
		c.progressShown = true
	}
}

func (c *console) eraseProgress() {
	if c.progressShown {
		_, _ = io.WriteString(c.stderr, eraseLine)
		c.progressShown = false
	}
}

// eachInterval calls report with the time, the time since it began and that since the last call.
func eachInterval(interval time.Duration, report func(now time.Time, total, length time.Duration)) (stop func()) {
	done := make(chan struct{})
	var reporting sync.WaitGroup
	reporting.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for start, before := time.Now(), time.Now(); ; {
			select {
			case <-done:
				return
			case <-ticker.C:
			}
			now := time.Now()
			report(now, now.Sub(start), now.Sub(before))
			before = now
		}
	})
	return func() { close(done); reporting.Wait() }
}

// intervalLabel is the start of an interval's line.
func intervalLabel(total, interval time.Duration) string {
	if interval%time.Second == 0 {
		return fmt.Sprintf("%5.0fs", total.Seconds())
	}
	return fmt.Sprintf("%8.2fs", total.Seconds())
}

// terminalWidth is in columns, and 0 where w is no terminal.
func terminalWidth(w io.Writer) int {
	file, ok := w.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" {
		return 0
	}
	if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
		return width
	}
	return 80
}

// escape makes text from a file or a peer safe for a terminal.
func escape(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}
