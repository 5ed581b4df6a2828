package main

import (
	"context"
	"sync"

	"golang.org/x/sys/unix"
)

// keyPollMilliseconds is how soon keys are read again after the shell has put the process in the foreground.
const keyPollMilliseconds = 200

// A keyboard reads the terminal on standard input key by key, during a run.
type keyboard struct {
	usual *unix.Termios // nil unless its settings have been changed
	// enters counts the presses of Enter, which --pause takes as typed ahead.
	enters int
}

// inForeground reports whether reading the terminal would not stop the process.
func inForeground() bool {
	group, err := unix.IoctlGetInt(unix.Stdin, unix.TIOCGPGRP)
	return err != nil || int32(group) == int32(unix.Getpgrp()) // an error: it is not the controlling terminal
}

// pauseAtSpace gives the channel for replay.Run.Pause, which is nil if standard input is no
// terminal. The terminal gets its settings back when ctx ends or stop is called.
func (k *keyboard) pauseAtSpace(ctx context.Context, out *console) (pause <-chan bool, stop func()) {
	if _, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS); err != nil {
		return nil, func() {}
	}
	wake, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	changes := make(chan bool)
	var running sync.WaitGroup
	running.Go(func() {
		<-ctx.Done()
		_, _ = unix.Write(wake, []byte{1, 0, 0, 0, 0, 0, 0, 0})
	})
	running.Go(func() {
		defer k.restore()
		for paused := false; k.awaitSpace(ctx, wake); {
			select {
			case changes <- !paused:
			case <-ctx.Done():
				return
			}
			paused = !paused
			if paused {
				out.warnf("paused; the space bar resumes")
			} else {
				out.warnf("resumed")
			}
		}
	})
	return changes, func() {
		cancel()
		running.Wait()
		_ = unix.Close(wake)
	}
}

// awaitSpace returns false when ctx ends or the terminal is gone.
func (k *keyboard) awaitSpace(ctx context.Context, wake int) bool {
	for ctx.Err() == nil {
		files := []unix.PollFd{{Fd: int32(wake), Events: unix.POLLIN}, {Fd: -1, Events: unix.POLLIN}}
		if inForeground() {
			k.takeSingleKeys()
			files[1].Fd = int32(unix.Stdin)
		}
		if _, err := unix.Poll(files, keyPollMilliseconds); err != nil || files[1].Revents == 0 || !inForeground() {
			continue
		}
		var key [1]byte
		switch n, _ := unix.Read(unix.Stdin, key[:]); {
		case n <= 0 && files[1].Revents != unix.POLLIN:
			return false
		case key[0] == ' ':
			return true
		case key[0] == '\n':
			k.enters++
		}
	}
	return false
}

// takeSingleKeys is called again and again, since a shell resets the terminal when it stops a job.
func (k *keyboard) takeSingleKeys() {
	now, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
	if err != nil || now.Lflag&unix.ICANON == 0 {
		return
	}
	single := *now
	single.Lflag &^= unix.ICANON | unix.ECHO
	single.Cc[unix.VMIN], single.Cc[unix.VTIME] = 0, 0 // a read never waits, should another program take the key
	if unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, &single) == nil {
		k.usual = now
	}
}

func (k *keyboard) restore() {
	if k.usual != nil && inForeground() {
		_ = unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, k.usual) // it fails only if the terminal is gone
	}
	k.usual = nil
}
