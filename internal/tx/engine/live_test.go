package engine

import (
	"context"
	"math"
	"math/big"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/frame"
	"github.com/udpreplay/udpreplay/internal/payload/format"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/internal/tx/fault"
	"github.com/udpreplay/udpreplay/internal/tx/feed"
	"github.com/udpreplay/udpreplay/internal/tx/pace"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
	"github.com/udpreplay/udpreplay/pcap"
)

// A bench is the source, the router and the back end of a run. It stores frames.
type bench struct {
	send.Backend
	datagrams []pcap.Datagram
	sent      send.Totals
	onSend    func(*slab.Packet)
}

func (b *bench) Read(_ context.Context, yield func(*pcap.Datagram) error) (_ pcap.Report, err error) {
	for i := 0; i < len(b.datagrams) && err == nil; i++ {
		err = yield(&b.datagrams[i])
	}
	return pcap.Report{}, err
}

func (*bench) Route(_ context.Context, f frame.Flow) (feed.Route, error) {
	return feed.Route{Dst: netip.IPv4Unspecified(), Template: frame.NewTemplate(frame.Unrouted(f.Src, f.Dst))}, nil
}

func (*bench) CheckMTU(feed.Oversize) error { return nil }
func (b *bench) Senders() []send.Sender     { return []send.Sender{b} }
func (*bench) Attach(*slab.Slab) error      { return nil }
func (*bench) Poll() (bool, error)          { return true, nil }
func (b *bench) Completed() send.Totals     { return b.sent }

func (b *bench) Send(batch []*slab.Packet) (int, error) {
	for _, p := range batch {
		b.onSend(p)
	}
	b.sent.Packets += uint64(len(batch))
	return len(batch), nil
}

// leaping leaves out so many segments after the first.
type leaping struct {
	feed.Playlist
	over uint64
}

func (l leaping) Segment(n uint64, into *feed.Segment) feed.Status {
	return l.Playlist.Segment(n+min(n, 1)*l.over, into)
}

func TestTimestampsAgreeWithTheClockAfter2To40Packets(t *testing.T) {
	const steps, rate, places = 7, 1_712_000_001, 1 << 40
	rules, err := format.ParseRules([]string{"spead:rate=1712000001,sync=1800000000.5"})
	testenv.Must(t, err)
	// With a packet for each step, 48 bits of timestamp last that long.
	b := &bench{datagrams: streamgen.SPEAD{TimestampStep: 200}.Datagrams(steps)}
	f, err := feed.Load(t.Context(), b, feed.Options{Router: b, Budget: 16 << 20, Threads: 1, Advance: rules, Notify: func(string) {}})
	testenv.Must(t, err)
	defer f.Close()

	start, lead, err := f.StampPresent(time.Unix(1_800_000_001, 333), 0)
	testenv.Must(t, err)
	clock, latest := new(pace.VirtualClock), int64(0)
	b.onSend = func(p *slab.Packet) {
		instant := streamgen.SPEADTime(p.Head(), big.NewRat(3_600_000_001, 2), rate)
		if late := streamgen.NanosecondsAfter(start.Add(time.Duration(clock.Now())), instant); math.Abs(late) > 0.75 {
			t.Errorf("packet %d is %.2f ns late", b.sent.Packets, late)
		}
		b.checkChecksum(t, p)
		latest = streamgen.Item(p.Head(), 0x1600)
	}
	e, perSegment := New(Options{Feed: f, Backend: b}), uint64(f.Slabs()[len(f.Slabs())-1].Len())
	schedule := Schedule{Basis: ByTime, Schedule: pace.NewSchedule(float64(f.Timing().PerNanosecond), 1)}
	prepared, err := e.Prepare(t.Context(), Plan{Division: Whole, Places: places + 2*perSegment, CatchUp: 1.05, Schedule: schedule})
	testenv.Must(t, err)
	prepared.run.playlist = leaping{prepared.run.playlist, places / perSegment}
	prepared.Start(clock, lead)
	_, err = prepared.Wait(t.Context())
	testenv.Must(t, err)
	if latest < 200*places || b.sent.Packets < 2*perSegment {
		t.Errorf("%d packets were sent, up to timestamp %d", b.sent.Packets, latest)
	}
}

func (b *bench) checkChecksum(t *testing.T, p *slab.Packet) {
	whole := slices.Clone(p.Front())[:int(p.Headers)+int(p.Size)]
	frame.NewTemplate(frame.Unrouted(b.datagrams[0].Src, b.datagrams[0].Dst)).Fill(whole, 0)
	if got, want := p.Front()[p.Headers-2:p.Headers], whole[p.Headers-2:p.Headers]; string(got) != string(want) {
		t.Fatalf("packet %d has the checksum %x, want %x", b.sent.Packets, got, want)
	}
}

func TestCorruptedFramesHaveRightChecksums(t *testing.T) {
	rules, err := fault.ParseRules([]string{"share=30%,corrupt=header", "share=50%,corrupt=payload", "corrupt=truncate"})
	testenv.Must(t, err)
	b, paths := &bench{datagrams: streamgen.SPEAD{}.Datagrams(30)}, new(send.Paths)
	route, _ := b.Route(t.Context(), frame.Flow{Src: b.datagrams[0].Src, Dst: b.datagrams[0].Dst})
	_, err = paths.Add(send.Path{Template: route.Template})
	testenv.Must(t, err)
	f, err := feed.Load(t.Context(), b, feed.Options{Router: b, Budget: 16 << 20, Threads: 1, Mark: true, Notify: func(string) {}})
	testenv.Must(t, err)
	defer f.Close()
	b.onSend = func(p *slab.Packet) { b.checkChecksum(t, p) }
	prepared, err := New(Options{Feed: f, Backend: b, Paths: paths}).Prepare(t.Context(), Plan{Division: Whole, Places: 30,
		Rules: []*fault.Rule{&rules[0], &rules[1], &rules[2]}})
	testenv.Must(t, err)
	prepared.Start(new(pace.VirtualClock), 0)
	if result, err := prepared.Wait(t.Context()); err != nil || result.Faults.Corrupted != 30 {
		t.Errorf("%v, with %+v", err, result)
	}
}
