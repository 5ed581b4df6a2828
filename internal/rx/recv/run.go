package recv

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	hdrhistogram "github.com/HdrHistogram/hdrhistogram-go"
)

const (
	countersInterval = 20 * time.Millisecond
	longestGap       = int64(24 * time.Hour)
	gapDigits        = 3 // significant ones
)

// Limits end a run. Zero is no limit.
type Limits struct {
	Packets  uint64
	Duration time.Duration // from the start of the run
	Idle     time.Duration // of silence after the first packet
}

// A Consumer sees each batch, and must not keep it. An error ends the run.
type Consumer func(batch []Packet) error

// Totals are what a run has counted so far.
type Totals struct {
	Packets, Bytes uint64
	Span           time.Duration // from the first packet to the last
	AfterDrops     uint64        // packets that are known to follow a dropped one
	Counters
}

// Gaps are percentiles of the time between packets.
type Gaps struct{ Min, P50, P90, P99, P999, Max time.Duration }

// A Loop is the receive loop. Any goroutine may call Totals and Between.
type Loop struct {
	// EachSecond, if set, is called about once a second, between batches. An error ends the run.
	EachSecond func() error

	backend   Backend
	consumers []Consumer
	consuming sync.Mutex

	gaps *hdrhistogram.Histogram
	// shortGaps counts each number of ns that gaps keeps exactly too. At the rates
	// of such gaps, recording each one there would take a tenth of the time.
	shortGaps   [2048]int64
	first, last int64 // arrival times
	totals      Totals

	publishing sync.Mutex // never held over I/O
	published  Totals
}

// NewLoop prepares a run. The caller still owns backend.
func NewLoop(backend Backend, consumers ...Consumer) *Loop {
	return &Loop{backend: backend, consumers: consumers, gaps: hdrhistogram.New(1, longestGap, gapDigits)}
}

// Run receives until a limit is reached, ctx ends or the back end does, none of
// which is an error. Unless it has had its number of packets, it then takes what is still queued.
// It does that after a consumer's error too.
func (r *Loop) Run(ctx context.Context, limits Limits) (err error) {
	var stopped bool
	var failure error // of a consumer
	defer func() {
		err = cmp.Or(failure, err)
		if !stopped {
			err = cmp.Or(err, r.backend.Stop())
		}
		r.publish(true)
	}()
	start := time.Now()
	var heard, counted, ticked time.Duration // since start
	for {
		batch, err := r.backend.Receive()
		full := limits.Packets != 0 && uint64(len(batch)) >= limits.Packets-r.totals.Packets
		if full {
			batch = batch[:limits.Packets-r.totals.Packets]
		}
		now := time.Since(start)
		if len(batch) > 0 {
			heard, failure = now, cmp.Or(failure, r.take(batch))
		}
		withCounters := now-counted >= countersInterval
		if withCounters {
			counted = now
		}
		r.publish(withCounters)
		if r.EachSecond != nil && now-ticked >= time.Second {
			ticked, failure = now, cmp.Or(failure, r.EachSecond())
		}

		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil || full:
			return err
		case stopped:
		case failure != nil, ctx.Err() != nil,
			limits.Duration != 0 && now >= limits.Duration,
			limits.Idle != 0 && r.totals.Packets > 0 && now-heard >= limits.Idle:
			stopped = true
			if err := r.backend.Stop(); err != nil {
				return err
			}
		}
	}
}

func (r *Loop) take(batch []Packet) error {
	for i := range batch {
		p := &batch[i]
		arrival := p.Time.UnixNano()
		switch gap := max(arrival-r.last, 0); {
		case r.totals.Packets == 0:
			r.first = arrival
		case gap < int64(len(r.shortGaps)):
			r.shortGaps[gap]++
		default:
			_ = r.gaps.RecordValue(min(gap, longestGap)) // in range, so it cannot fail
		}
		r.last = arrival
		if p.AfterDrop {
			r.totals.AfterDrops++
		}
		r.totals.Packets++
		r.totals.Bytes += uint64(len(p.Payload))
	}
	r.totals.Span = time.Duration(max(r.last-r.first, 0))

	r.consuming.Lock()
	defer r.consuming.Unlock()
	var failure error
	for _, consume := range r.consumers { // each sees all that was counted
		if err := consume(batch); err != nil {
			failure = err
		}
	}
	return failure
}

func (r *Loop) publish(withCounters bool) {
	if withCounters {
		r.totals.Counters = r.backend.Counters()
	}
	r.publishing.Lock()
	r.published = r.totals
	r.publishing.Unlock()
}

// Totals has packets and bytes up to the latest batch. Its Counters may lag a little.
func (r *Loop) Totals() Totals {
	r.publishing.Lock()
	defer r.publishing.Unlock()
	return r.published
}

// Between calls do while no Consumer runs.
func (r *Loop) Between(do func()) {
	r.consuming.Lock()
	defer r.consuming.Unlock()
	do()
}

// Gaps is for after the run. It is nil if fewer than two packets came.
func (r *Loop) Gaps() *Gaps {
	for gap, count := range r.shortGaps {
		if count > 0 {
			_ = r.gaps.RecordValues(int64(gap), count)
		}
	}
	clear(r.shortGaps[:])
	if r.gaps.TotalCount() == 0 {
		return nil
	}
	at := func(percent float64) time.Duration { return time.Duration(r.gaps.ValueAtPercentile(percent)) }
	return &Gaps{Min: time.Duration(r.gaps.Min()), P50: at(50), P90: at(90), P99: at(99), P999: at(99.9), Max: time.Duration(r.gaps.Max())}
}
