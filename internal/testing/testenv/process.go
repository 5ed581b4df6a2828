package testenv

import (
	"encoding/json"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// patience bounds every wait. It is no measure of speed: only a hang reaches it.
const patience = 2 * time.Minute

// A Process is a running program whose output a test can wait for.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
}

// A Result is how a process ended.
type Result struct {
	t              testing.TB
	Status         int // -1 if a signal killed it
	Stdout, Stderr string
}

type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// Udpreplay returns the command with these arguments, not yet started.
func Udpreplay(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return exec.Command(Binary(t), args...)
}

// Start starts cmd, and kills it when the test ends.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &p.stdout, &p.stderr, time.Second
	Must(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // the status is read from ProcessState
		close(p.exited)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-p.exited
	})
	return p
}

// Run runs cmd to its end.
func Run(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	return Start(t, cmd).Wait()
}

// Await returns all output so far, stdout first, once it holds text.
func (p *Process) Await(text string) string {
	p.t.Helper()
	deadline := time.Now().Add(patience)
	for ended := false; ; {
		all := p.stdout.String() + p.stderr.String()
		if strings.Contains(all, text) {
			return all
		}
		if ended || time.Now().After(deadline) {
			p.t.Fatalf("%v never printed %q:\n%s", p.cmd.Args, text, all)
		}
		select {
		case <-p.exited:
			ended = true
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// Signal sends the process a signal.
func (p *Process) Signal(signal syscall.Signal) {
	p.t.Helper()
	Must(p.t, p.cmd.Process.Signal(signal))
}

// Freeze stops the process, and returns once all its threads stand still. SIGCONT lets it go on.
func (p *Process) Freeze() {
	p.t.Helper()
	p.Signal(syscall.SIGSTOP)
	Must(p.t, unix.Waitid(unix.P_PID, p.cmd.Process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil))
}

// Wait waits for the process to end.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatalf("%v hangs:\n%s%s", p.cmd.Args, &p.stdout, &p.stderr)
	}
	return Result{p.t, p.cmd.ProcessState.ExitCode(), p.stdout.String(), p.stderr.String()}
}

// Expect ends the test unless the status is as given and stderr holds each text.
func (r Result) Expect(status int, inStderr ...string) Result {
	r.t.Helper()
	if r.Status != status {
		r.t.Fatalf("exit status %d, want %d:\n%s%s", r.Status, status, r.Stdout, r.Stderr)
	}
	for _, text := range inStderr {
		if !strings.Contains(r.Stderr, text) {
			r.t.Fatalf("stderr lacks %q:\n%s", text, r.Stderr)
		}
	}
	return r
}

// Summary decodes the last line of stdout into summary. Every line must be JSON.
func (r Result) Summary(summary any) {
	r.t.Helper()
	lines := strings.Split(strings.TrimSpace(r.Stdout), "\n")
	for _, line := range lines {
		if !json.Valid([]byte(line)) {
			r.t.Fatalf("stdout is not JSON lines:\n%s%s", r.Stdout, r.Stderr)
		}
	}
	Must(r.t, json.Unmarshal([]byte(lines[len(lines)-1]), summary))
}
