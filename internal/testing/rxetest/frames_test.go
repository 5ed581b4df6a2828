package rxetest

import (
	"bytes"
	"errors"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/rdma/rc"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// pinned returns registered memory for a request and a frame.
func pinned(t *testing.T, queue *rc.Queue) (request, frame []byte, key uint32) {
	memory, err := unix.Mmap(-1, 0, ibv.SendRequestBytes+rc.LargestFrame,
		unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	testenv.Must(t, err)
	key, err = queue.Register(memory, ibv.LocalWrite)
	testenv.Must(t, err)
	return memory[:ibv.SendRequestBytes], memory[ibv.SendRequestBytes:], key
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

// meetForFrames returns both ends, and the buffer of the one posted receive.
// A silent connection and one that talks nonsense come first.
func meetForFrames(t *testing.T, host string) (sender *rc.Sender, receiver *rc.Receiver, received []byte) {
	listener, err := rc.ListenFrames(net.JoinHostPort(host, "0"))
	testenv.Must(t, err)
	for _, text := range []string{"", "GET / HTTP/1.0\r\n\r\n"} {
		stray, err := net.Dial("tcp", listener.Addr().String())
		testenv.Must(t, err)
		defer stray.Close()
		_, err = stray.Write([]byte(text))
		testenv.Must(t, err)
	}
	sender, err = rc.OpenSender(listener.Addr().String())
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, sender.Close()) })
	connected := make(chan error)
	go func() { connected <- sender.Connect(t.Context(), 16, rc.LargestFrame) }()
	receiver, err = listener.AcceptFrames(t.Context(), ibv.CQConfig{Depth: 4, Timestamps: true}, func(r *rc.Receiver) error {
		memory, frame, key := pinned(t, &r.Queue)
		received = frame[:r.Largest]
		request := &ibv.RecvRequests(memory)[0]
		request.Init(received, key)
		_, err := r.QP.PostRecv(request)
		return err
	})
	testenv.Must(t, errors.Join(err, <-connected))
	t.Cleanup(func() { testenv.Must(t, receiver.Close()) })
	return sender, receiver, received
}

func TestLargestFrameArrivesAndRunEnds(t *testing.T) {
	sender, receiver, received := meetForFrames(t, rxeAddress(t))
	memory, frame, key := pinned(t, &sender.Queue)
	for i := range frame {
		frame[i] = byte(i % 251)
	}
	request := &ibv.SendRequests(memory)[0]
	request.Init(frame, key)
	request.SetSignalled(true)
	_, err := sender.QP.PostSend(request)
	testenv.Must(t, err)
	for _, cq := range []*ibv.CQ{sender.CQ, receiver.CQ} {
		eventually(t, "a completion", func() bool {
			completions, err := cq.Poll()
			testenv.Must(t, err)
			return len(completions) == 1 && completions[0].Err() == nil
		})
	}
	if !bytes.Equal(received, frame) {
		t.Error("the frame changed on the way")
	}
	allocations := testing.AllocsPerRun(10, func() {
		if finished, _, err := receiver.State(); finished || err != nil || sender.Gone() != nil {
			t.Errorf("mid-run: finished %v, %v, %v", finished, err, sender.Gone())
		}
	})
	if allocations != 0 {
		t.Errorf("the checks allocate %v times", allocations)
	}
	testenv.Must(t, errors.Join(sender.Finish(1), sender.Close()))
	eventually(t, "the end of the run", func() bool {
		finished, packets, err := receiver.State()
		testenv.Must(t, err)
		return finished && packets == 1
	})
}

func TestFrameEndsNoticeEachOtherGo(t *testing.T) {
	t.Parallel()
	sender, receiver, _ := meetForFrames(t, rxeAddress(t))
	testenv.Must(t, sender.Close())
	eventually(t, "the receiver notices", func() bool {
		_, _, err := receiver.State()
		return errors.Is(err, rc.ErrPeerGone)
	})

	sender, receiver, _ = meetForFrames(t, rxeAddress(t))
	testenv.Must(t, receiver.Close())
	eventually(t, "the sender notices", func() bool { return errors.Is(sender.Gone(), rc.ErrPeerGone) })
}
