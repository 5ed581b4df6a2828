package launch

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
)

// stopGrace is how long the senders get to stop by themselves, and the launcher then to end them.
const stopGrace = 3 * time.Second

// preamble runs before the user's command, in a process group of its own. It ends that group once
// file 3 is closed, as it is even if this program is killed. The shell outlives both signals to wait for the launcher.
const preamble = `(trap '' USR1; read -r _; kill 0) <&3 >/dev/null 2>&1 &
exec 3<&-
trap : USR1 TERM
`

// A process is a running launcher.
type process struct {
	group    int
	lifeline *os.File
	// lines has its standard output and error, and is closed when it has ended.
	lines chan string
	err   error // of its exit, once lines is closed
}

func startProcess(launcher string, args ...string) (*process, error) {
	watched, lifeline, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer watched.Close()
	cmd := exec.Command("/bin/sh", append([]string{"-c", preamble + strings.TrimSpace(launcher) + ` "$@"`, "sh"}, args...)...)
	stdout, stdoutEnd := io.Pipe()
	stderr, stderrEnd := io.Pipe()
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles, cmd.WaitDelay = stdoutEnd, stderrEnd, []*os.File{watched}, stopGrace
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		_ = lifeline.Close()
		return nil, err
	}
	p := &process{group: cmd.Process.Pid, lifeline: lifeline, lines: make(chan string)}
	var reading sync.WaitGroup
	reading.Go(func() { p.forward(stdout) })
	reading.Go(func() { p.forward(stderr) })
	go func() {
		p.err = cmd.Wait()
		_, _, _ = stdoutEnd.Close(), stderrEnd.Close(), lifeline.Close()
		reading.Wait()
		close(p.lines)
	}()
	return p, nil
}

func (p *process) forward(output io.Reader) {
	for reader := bufio.NewReader(output); ; {
		line, err := reader.ReadString('\n')
		if line != "" {
			p.lines <- line
		}
		if err != nil {
			return
		}
	}
}

// stop presses harder the longer ago it was first called.
func (p *process) stop(since time.Duration) {
	switch {
	case since < stopGrace:
		_ = syscall.Kill(-p.group, syscall.SIGUSR1) // it may have ended
	case since < 3*stopGrace:
		_ = p.lifeline.Close()
	default:
		_ = syscall.Kill(-p.group, syscall.SIGKILL)
	}
}
