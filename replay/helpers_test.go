package replay

import (
	"bytes"
	"context"
	"net/netip"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/packet/loss"
	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/internal/tx/engine"
	"github.com/udpreplay/udpreplay/internal/tx/send"
	"github.com/udpreplay/udpreplay/internal/tx/slab"
	"github.com/udpreplay/udpreplay/pcap"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var epoch = time.Unix(1_800_000_000, 0)

// A list is a source. After the last datagram it gives err.
type list struct {
	datagrams []pcap.Datagram
	pipe      bool
	err       error
}

func (l *list) ReadsOnce() bool { return l.pipe }

func (l *list) Read(ctx context.Context, yield func(*pcap.Datagram) error) (pcap.Report, error) {
	datagrams := l.datagrams
	if l.pipe {
		l.datagrams = nil
	}
	for i := range datagrams {
		if err := yield(&datagrams[i]); err != nil {
			return pcap.Report{}, err
		}
	}
	if l.err != nil {
		return pcap.Report{}, l.err
	}
	return pcap.Report{}, ctx.Err()
}

// dealt gives numbered datagrams that go to that many loopback ports in turn.
func dealt(count, size, ports int) []pcap.Datagram {
	datagrams := capgen.Numbered(count, size)
	for i := range datagrams {
		datagrams[i].Dst = netip.AddrPortFrom(datagrams[i].Dst.Addr(), uint16(7000+i%ports))
	}
	return datagrams
}

func open(t testing.TB, source Source, config Config) *Player {
	t.Helper()
	player, err := Open(t.Context(), source, config)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, player.Close()) })
	return player
}

// written plays into a file, on the virtual clock, and returns what is in it.
// Each of prepare may change the player first.
func written(t *testing.T, datagrams []pcap.Datagram, config Config, run Run, prepare ...func(*Player)) (played []pcap.Datagram, stats Stats) {
	t.Helper()
	config.Mode, config.File, config.UseDestination = ModeFile, filepath.Join(t.TempDir(), "out.pcap"), len(config.Map) == 0
	player := open(t, &list{datagrams: datagrams}, config)
	for _, change := range prepare {
		change(player)
	}
	run.StartAt = epoch
	stats, err := player.Run(t.Context(), run)
	testenv.Must(t, err)
	if played = readBack(t, config.File); stats.Packets != uint64(len(played)) {
		t.Fatalf("%d packets are counted, and %d written", stats.Packets, len(played))
	}
	return played, stats
}

func readBack(t *testing.T, file string) (played []pcap.Datagram) {
	t.Helper()
	capture, err := pcap.Open(pcap.Options{}, file)
	testenv.Must(t, err)
	_, err = capture.Read(t.Context(), func(d *pcap.Datagram) error {
		played = append(played, pcap.Datagram{Time: d.Time, Src: d.Src, Dst: d.Dst, Payload: bytes.Clone(d.Payload)})
		return nil
	})
	testenv.Must(t, err)
	return played
}

// A queue is a sender that reads each packet as late as it can: only when it is
// polled, or full. So memory that is reused too soon shows as a wrong payload.
type queue struct {
	paths     *send.Paths
	inFlight  []*slab.Packet
	completed send.Totals
	log       *sentLog
}

type sentLog struct {
	mu   sync.Mutex
	sent []pcap.Datagram
	// after is called after each packet, and its error is the queue's.
	after func(sent int) error
}

// substitute is a back end with other senders.
type substitute struct {
	send.Backend
	senders []send.Sender
}

func (s substitute) Senders() []send.Sender { return s.senders }

// replaceSenders gives the player a new engine, with what change makes of each sender.
func replaceSenders(player *Player, change func(send.Sender) send.Sender) {
	options, senders := player.engineOptions(), player.output.Senders()
	for i := range senders {
		senders[i] = change(senders[i])
	}
	options.Backend = substitute{options.Backend, senders}
	player.engine = engine.New(options)
}

// queued puts a queue in place of each of the player's sockets.
func queued(player *Player) *sentLog {
	log := new(sentLog)
	replaceSenders(player, func(send.Sender) send.Sender { return &queue{paths: player.output.Paths, log: log} })
	return log
}

// useLink is like queued, for a player with one thread whose link may go down.
func useLink(player *Player, link engine.Link, log *sentLog) {
	options := player.engineOptions()
	options.Backend, options.Link = substitute{options.Backend, []send.Sender{&queue{paths: player.output.Paths, log: log}}}, link
	player.engine = engine.New(options)
}

func faultsOf(s Stats) loss.Counts {
	return loss.Counts{Missing: s.Dropped, Duplicated: s.Duplicated, Reordered: s.Reordered}
}

func (q *queue) Send(batch []*slab.Packet) (int, error) {
	const depth = 256
	if len(q.inFlight) == depth {
		if _, err := q.Poll(); err != nil {
			return 0, err
		}
	}
	n := min(len(batch), depth-len(q.inFlight))
	q.inFlight = append(q.inFlight, batch[:n]...)
	return n, nil
}

func (q *queue) Poll() (bool, error) {
	q.log.mu.Lock()
	defer q.log.mu.Unlock()
	n := min(len(q.inFlight), 7)
	for _, p := range q.inFlight[:n] {
		q.log.sent = append(q.log.sent, pcap.Datagram{Dst: q.paths.At(p.Path).Dst, Payload: p.AppendPayload(nil)})
		q.completed = q.completed.Plus(send.Totals{Packets: 1, Bytes: uint64(p.Size)})
		if q.log.after != nil {
			if err := q.log.after(len(q.log.sent)); err != nil {
				return false, err
			}
		}
	}
	q.inFlight = q.inFlight[n:]
	return len(q.inFlight) == 0, nil
}

func (q *queue) Completed() send.Totals { return q.completed }

func sameInOrder(t *testing.T, got, want []pcap.Datagram) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i].Dst != want[i].Dst || !bytes.Equal(got[i].Payload, want[i].Payload) {
			t.Fatalf("packet %d is %.64x to %v, want %.64x to %v", i, got[i].Payload, got[i].Dst, want[i].Payload, want[i].Dst)
		}
	}
	if len(got) != len(want) {
		t.Fatalf("%d packets, want %d", len(got), len(want))
	}
}

func sameForEachDestination(t *testing.T, got, want []pcap.Datagram) {
	t.Helper()
	split := func(datagrams []pcap.Datagram) map[netip.AddrPort][]pcap.Datagram {
		byDestination := map[netip.AddrPort][]pcap.Datagram{}
		for _, d := range datagrams {
			byDestination[d.Dst] = append(byDestination[d.Dst], d)
		}
		return byDestination
	}
	gotFor := split(got)
	for dst, wanted := range split(want) {
		sameInOrder(t, gotFor[dst], wanted)
	}
	if len(got) != len(want) {
		t.Fatalf("%d packets, want %d", len(got), len(want))
	}
}

// A discarder is a sender that only counts.
type discarder struct{ sent send.Totals }

func (d *discarder) Send(batch []*slab.Packet) (int, error) {
	d.sent.Packets += uint64(len(batch))
	return len(batch), nil
}

func (*discarder) Poll() (bool, error)      { return true, nil }
func (d *discarder) Completed() send.Totals { return d.sent }

// eventually returns once a condition holds. If it never does, the test's own time limit ends it.
func eventually(holds func() bool) {
	for !holds() {
		time.Sleep(time.Millisecond)
	}
}
