package receive

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/memory"
	"github.com/udpreplay/udpreplay/internal/base/thread"
	"github.com/udpreplay/udpreplay/internal/packet/record"
	"github.com/udpreplay/udpreplay/internal/rx/recv"
)

// mostBuffered limits the memory in which a recording waits for a slow file, in bytes.
const mostBuffered = 4 << 30

func (c *Config) records() bool { return c.File != "" || c.Output != nil }

func (c *Config) openFiles(ctx context.Context) (_ *record.Files, err error) {
	if warning := record.NameWarning(c.File); warning != "" {
		c.Notify(warning)
	}
	var writer *record.Writer
	switch {
	case c.RotateBytes > 0:
		return record.Rotate(c.File, c.Overwrite, record.Rotation{Size: c.RotateBytes, Keep: c.KeepFiles})
	case c.Output != nil:
		writer, err = record.Into(c.Output)
	default:
		writer, err = record.Create(ctx, c.File, c.Overwrite)
	}
	if err != nil {
		return nil, err
	}
	return record.OneFile(writer), nil
}

func (r *Receiver) startRecording(ctx context.Context) error {
	files, err := r.config.openFiles(ctx)
	if err != nil {
		return err
	}
	r.recording, err = record.NewRecorder(files, min(memory.Available()/4, memory.SpareAddresses(2)/2, mostBuffered), func() error {
		if len(r.config.CPUs) < 2 {
			return nil
		}
		return thread.Dedicate(r.config.CPUs, 1)
	})
	return err
}

func (r *Receiver) record(batch []recv.Packet) error {
	for i := range batch {
		p := &batch[i]
		if err := r.recording.Write(p.Time, p.Src, p.Dst, p.Payload); err != nil {
			return err
		}
	}
	return nil
}

// limitStalls keeps a pipe whose reader has stopped from holding up the end of the run.
func (r *Receiver) limitStalls(ctx context.Context, duration time.Duration) (stop func()) {
	const patienceAfterDuration = 3 * time.Second
	timer := time.AfterFunc(cmp.Or(duration, math.MaxInt64), func() {
		if ctx.Err() == nil {
			r.recording.SetPatience(patienceAfterDuration)
		}
	})
	stopWatching := context.AfterFunc(ctx, func() { r.recording.SetPatience(record.StopPatience) })
	return func() { timer.Stop(); stopWatching() }
}
