package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/record"
	"github.com/udpreplay/udpreplay/internal/payload/generate"
	"github.com/udpreplay/udpreplay/pcap"
)

// write returns the packets and the bytes of payload that it wrote.
func (g *genFlags) write(ctx context.Context, out *console, stream *generate.Stream) (packets, bytes uint64, err error) {
	writer, err := g.create(ctx, out, stream)
	if err != nil {
		return 0, 0, err
	}
	var written atomic.Uint64
	defer out.showProgress(func() string {
		return fmt.Sprintf("%s of %s", units.Size(int64(written.Load())), units.Size(int64(stream.TotalBytes())))
	})()
	done := make(chan error, 1)
	go func() {
		err := stream.Read(ctx, func(d *pcap.Datagram) error {
			written.Add(uint64(len(d.Payload)))
			return writer.Write(d.Time, d.Src, d.Dst, d.Payload)
		})
		done <- cmp.Or(writer.Close(), err)
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
		select {
		case err = <-done:
		case <-time.After(record.StopPatience): // a pipe that stands still
			return 0, 0, ctx.Err()
		}
	}
	switch {
	case g.toStdout() && errors.Is(err, syscall.EPIPE):
		err = interruption{syscall.SIGPIPE}
	case interrupted(ctx, err):
		out.warnf("stopped after %s: the capture is not complete", units.Count(writer.Count(), "packet"))
	}
	return writer.Count(), written.Load(), err
}

func (g *genFlags) create(ctx context.Context, out *console, stream *generate.Stream) (*record.Writer, error) {
	if g.toStdout() {
		return record.Into(os.Stdout)
	}
	if warning := record.NameWarning(g.file); warning != "" {
		out.warnf("%s", warning)
	}
	// Compression gains little on noise, but much on other data.
	if mayShrink := record.Compresses(g.file) && !g.data.HasNoise(); !mayShrink {
		if room, known := roomFor(g.file); known && stream.TotalBytes() > float64(room) {
			return nil, fmt.Errorf("the capture would take %s, and there is room for %s: ask for fewer steps, and loop it",
				units.Size(int64(stream.TotalBytes())), units.Size(room))
		}
	}
	return record.Create(ctx, g.file, g.overwrite)
}

// roomFor is how large a regular file of that name could become.
func roomFor(name string) (bytes int64, known bool) {
	if old, err := os.Stat(name); err == nil && !old.Mode().IsRegular() {
		return 0, false
	} else if err == nil {
		bytes = old.Size()
	}
	var fs unix.Statfs_t
	if unix.Statfs(filepath.Dir(name), &fs) != nil || fs.Blocks == 0 {
		return 0, false
	}
	return bytes + int64(fs.Bavail)*fs.Bsize, true
}
