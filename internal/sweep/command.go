package sweep

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	// keptOutput is how many bytes of a command's stdout and stderr are looked at.
	keptOutput = 4096
	// pipeGrace is how long a child that outlives the command, such as ssh's
	// control master, may keep its output open.
	pipeGrace = 500 * time.Millisecond
)

// CommandCounter runs a shell command that prints the total and nothing else.
// When the context ends, so does the command's whole process group.
func CommandCounter(command string) Counter {
	return func(ctx context.Context) (uint64, error) {
		var stdout, stderr head
		cmd := exec.CommandContext(ctx, "/bin/sh", "-c", command)
		cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, pipeGrace
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
			return 0, fmt.Errorf("the command failed: %w%s", err, stderr.remark())
		}
		text := strings.TrimSpace(string(stdout))
		if exact, err := strconv.ParseUint(text, 10, 64); err == nil {
			return exact, nil
		}
		value, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return 0, fmt.Errorf("the command must print one number, not %.60q%s", text, stderr.remark())
		}
		return wholeCount(value)
	}
}

// A head keeps the start of what is written to it.
type head []byte

func (h *head) Write(data []byte) (int, error) {
	*h = append(*h, data[:min(len(data), keptOutput-len(*h))]...)
	return len(data), nil
}

// remark is its last line, for the end of a message.
func (h head) remark() string {
	text := strings.TrimSpace(string(h))
	if text == "" {
		return ""
	}
	return fmt.Sprintf(" (%.200s)", text[strings.LastIndexByte(text, '\n')+1:])
}
