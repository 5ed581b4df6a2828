package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// longestSocketPath is in bytes.
const longestSocketPath = len(unix.RawSockaddrUnix{}.Path) - 1

// openControl makes the socket of --control, if there is to be one.
func (r *replayFlags) openControl(ctx context.Context) (remove func(), err error) {
	if r.control == "" || r.control == "-" {
		return func() {}, nil
	}
	if r.controlSocket, err = listenPrivately(ctx, r.control); err != nil {
		return nil, fmt.Errorf("make the control socket %s: %w", r.control, err)
	}
	return func() { _ = r.controlSocket.Close() }, nil // it may be closed already
}

// listenPrivately makes a socket file that only its owner can open. Closing it removes the file.
func listenPrivately(ctx context.Context, path string) (net.Listener, error) {
	if strings.HasPrefix(path, "@") { // or it would name an abstract socket, which anyone can open
		path = "./" + path
	}
	if len(path) > longestSocketPath {
		return nil, fmt.Errorf("its path may have at most %d bytes: give a shorter or a relative one", longestSocketPath)
	}
	if err := removeStaleSocket(ctx, path); err != nil {
		return nil, err
	}
	// Linux makes the file with the mode that the socket has before it is bound.
	private := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		controlErr := socket.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return cmp.Or(controlErr, err)
	}}
	listener, err := private.Listen(ctx, "unix", path)
	if cause, ok := errors.AsType[syscall.Errno](err); ok {
		return nil, cause
	}
	return listener, err
}

// removeStaleSocket removes what a killed run has left, and nothing else.
func removeStaleSocket(ctx context.Context, path string) error {
	file, err := os.Lstat(path)
	if err != nil {
		return nil // binding meets any error that matters
	}
	if file.Mode().Type() != fs.ModeSocket {
		return errors.New("it exists and is no socket: name another path")
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return os.Remove(path)
	}
	if err != nil {
		return err
	}
	_ = conn.Close() // nothing was written
	return errors.New("another program listens there: name another path")
}

func (c *controller) serveSocket(listener net.Listener) {
	context.AfterFunc(c.ctx, func() { _ = listener.Close() })
	for c.ctx.Err() == nil {
		if client, err := listener.Accept(); err == nil {
			c.serving.Go(func() { c.serveClient(client.(*net.UnixConn)) })
		} else if !errors.Is(err, net.ErrClosed) { // too many files are open, until a client leaves
			time.Sleep(10 * time.Millisecond)
		}
	}
}

// serveClient holds up no other client, and not the run, if its replies are not read.
func (c *controller) serveClient(client *net.UnixConn) {
	defer client.Close()
	defer context.AfterFunc(c.ctx, func() {
		// The lines that have come can still be read. Both calls fail only if the client has left.
		_ = client.CloseRead()
		_ = client.SetWriteDeadline(time.Now().Add(controlPatience))
	})()
	replies := json.NewEncoder(client)
	c.serve(client, func(reply controlReply) error {
		// One that has left without waiting for replies still wants its commands carried out.
		if err := replies.Encode(reply); errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		return nil
	})
}
