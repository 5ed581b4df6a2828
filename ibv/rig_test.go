//go:build !noverbs

package ibv_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/emulation"
	"github.com/udpreplay/udpreplay/internal/testing/fakeverbs"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	slots     = 64
	slotBytes = 128 << 10
	patience  = time.Minute
)

// A rig is an open device with a CQ and registered slots, closed when the test ends.
type rig struct {
	t        testing.TB
	device   *ibv.Device
	pd       *ibv.PD
	cq       *ibv.CQ
	mr       *ibv.MR
	memory   []byte
	sends    []ibv.SendRequest
	receives []ibv.RecvRequest
}

// unattached is a device whose frames are only counted, so it needs no namespace.
var unattached = []fakeverbs.Device{{Interface: "absent", RawQPs: true}}

// load loads the replacement library, which is unattached unless the options name its devices.
func load(t testing.TB, options fakeverbs.Options) *emulation.Host {
	t.Helper()
	if options.Devices == nil && !options.NoDevices {
		options.Devices = unattached
	}
	return fakeverbs.Load(t, options)
}

// onCard isolates the test, and loads a card on link 0. It returns nil in the first process.
func onCard(t *testing.T, options card.Options) (*emulation.Host, *testenv.Link) {
	t.Helper()
	if !card.Isolate(t) {
		return nil, nil
	}
	link := card.NewLink(t, 0, 9000)
	return card.Load(t, options), link
}

// own returns a function that checks the results of an open, and closes the object with the test.
func own[T io.Closer](object T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		testenv.Must(t, err)
		t.Cleanup(func() { testenv.Must(t, errors.Join(object.Close(), object.Close())) })
		return object
	}
}

func mapped(t testing.TB, bytes int) []byte {
	t.Helper()
	memory, err := unix.Mmap(-1, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, unix.Munmap(memory)) })
	return memory
}

func newRig(t testing.TB, device string, timestamps bool) *rig {
	t.Helper()
	r := &rig{t: t, memory: mapped(t, slots*slotBytes)}
	r.sends = ibv.SendRequests(mapped(t, slots*ibv.SendRequestBytes))
	r.receives = ibv.RecvRequests(mapped(t, slots*ibv.RecvRequestBytes))
	r.device = own(ibv.Open(device))(t)
	r.pd = own(r.device.NewPD())(t)
	r.cq = own(r.device.NewCQ(ibv.CQConfig{Depth: 2 * slots, Batch: 5, Waitable: true, Timestamps: timestamps}))(t)
	r.mr = own(r.pd.Register(r.memory, ibv.LocalWrite))(t)
	return r
}

func (r *rig) config() ibv.QPConfig {
	return ibv.QPConfig{SendCQ: r.cq, SendDepth: slots, RecvDepth: slots, InlineBytes: 64}
}

func (r *rig) rawQP() *ibv.QP { return own(r.pd.NewRawQP(r.config()))(r.t) }

func (r *rig) slot(i int) []byte { return r.memory[i*slotBytes:][:slotBytes] }

// chain links sends of the first slots, numbered from 0, with the last one signalled.
func (r *rig) chain(messages ...[]byte) *ibv.SendRequest {
	for i, message := range messages {
		r.sends[i].Init(r.slot(i)[:copy(r.slot(i), message)], r.mr.Key())
		r.sends[i].SetID(uint64(i))
		r.sends[i].SetSignalled(i == len(messages)-1)
		if i > 0 {
			r.sends[i-1].SetNext(&r.sends[i])
		}
	}
	return &r.sends[0]
}

func (r *rig) send(qp *ibv.QP, messages ...[]byte) {
	r.t.Helper()
	if taken, err := qp.PostSend(r.chain(messages...)); taken != len(messages) || err != nil {
		r.t.Fatalf("posted %d of %d sends: %v", taken, len(messages), err)
	}
}

// lend posts receives for the first slots, numbered from 0.
func (r *rig) lend(qp *ibv.QP, count, bytes int) {
	r.t.Helper()
	for i := range count {
		r.receives[i].Init(r.slot(i)[:bytes], r.mr.Key())
		r.receives[i].SetID(uint64(i))
		if i > 0 {
			r.receives[i-1].SetNext(&r.receives[i])
		}
	}
	if taken, err := qp.PostRecv(&r.receives[0]); taken != count || err != nil {
		r.t.Fatalf("posted %d of %d receives: %v", taken, count, err)
	}
}

type stamped struct {
	ibv.Completion
	ticks uint64
}

// await returns exactly count completions.
func (r *rig) await(count int) (all []stamped) {
	r.t.Helper()
	for len(all) < count {
		completions, err := r.cq.Wait(patience)
		if err != nil || len(completions) == 0 || len(all)+len(completions) > count {
			r.t.Fatalf("after %d of %d completions came %v, %v", len(all), count, completions, err)
		}
		for i, completion := range completions {
			all = append(all, stamped{completion, r.cq.Ticks(i)})
		}
	}
	return all
}

func blankFrames(count, bytes int) [][]byte {
	frames := make([][]byte, count)
	for i := range frames {
		frames[i] = make([]byte, bytes)
	}
	return frames
}

func expectError(t *testing.T, err, cause error, texts ...string) {
	t.Helper()
	if !errors.Is(err, cause) {
		t.Fatalf("got %v, want %v", err, cause)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("%q lacks %q", err, text)
		}
	}
}

func expect[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}
