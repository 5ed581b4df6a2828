package rc

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/testing/fakeverbs"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// overBoth runs test with a connection to an echo server, over TCP and over verbs.
func overBoth(t *testing.T, depth, largest int, test func(*testing.T, *Conn)) {
	for name, mode := range map[string]Mode{"TCP": Socket, "verbs": Verbs} {
		t.Run(fmt.Sprintf("%s at depth %d", name, depth), func(t *testing.T) {
			if mode == Verbs {
				card := fakeverbs.Load(t, fakeverbs.Options{Devices: []fakeverbs.Device{{Interface: "lo"}}})
				t.Cleanup(func() {
					if waited := card.Report().NotReady; waited > 0 {
						t.Errorf("%d packets found no receive", waited)
					}
				})
			}
			conn, err := Dial(t.Context(), echoServer(t, nil, mode), Ping, largest, Options{Mode: mode, Largest: largest, Depth: depth})
			testenv.Must(t, err)
			defer conn.Close()
			test(t, conn)
		})
	}
}

// Whole windows go both ways, larger than the sockets' buffers.
func TestMessagesArriveInOrder(t *testing.T) {
	for _, depth := range []int{1, 2, 3, 8} {
		overBoth(t, depth, LargestMessage, func(t *testing.T, conn *Conn) {
			for round, size := range []int{1, inlineBytes - headerSize, inlineBytes, LargestMessage, 2} {
				message := func(i int) []byte { return bytes.Repeat([]byte{byte(round*depth + i)}, size) }
				for i := range depth {
					testenv.Must(t, sendBytes(conn, message(i)))
				}
				for i := range depth {
					if got, err := conn.Receive(time.Time{}); err != nil || !bytes.Equal(got.Data, message(i)) {
						t.Fatalf("message %d of %d bytes came back as %d bytes, %v", i, size, len(got.Data), err)
					}
				}
			}
		})
	}
}

func TestCreditsHoldBackASender(t *testing.T) {
	const depth = 4
	overBoth(t, depth, 1, func(t *testing.T, conn *Conn) {
		for sent := 0; ; sent++ { // nothing is received, so the echo runs out of credits too
			if _, err := conn.Reserve(time.Now().Add(50 * time.Millisecond)); errors.Is(err, ErrTimeout) && sent >= depth {
				return
			} else if err != nil || sent > 2*depth {
				t.Fatalf("after %d messages: %v", sent, err)
			}
			testenv.Must(t, conn.Send(1))
		}
	})
}

func TestRoundTripsAllocateNothing(t *testing.T) {
	overBoth(t, 4, 1000, func(t *testing.T, conn *Conn) {
		excused := conn.Device != "" && testenv.VerbsAllocate()
		data := make([]byte, 1000)
		if allocations := testing.AllocsPerRun(200, func() {
			testenv.Must(t, sendBytes(conn, data))
			_, err := conn.Receive(time.Now().Add(time.Minute))
			testenv.Must(t, err)
		}); allocations != 0 && !excused {
			t.Errorf("%v allocations", allocations)
		}
	})
}

func packetOf(length, credits int) []byte {
	packet := make([]byte, headerSize+length)
	header{length, credits}.put(packet)
	return packet
}

// takeIn gives a stream to a connection of depth 2 that releases nothing, and returns what ends it.
func takeIn(t *testing.T, stream []byte) error {
	near, far := net.Pipe()
	go func() {
		_, _ = far.Write(stream)
		_ = far.Close()
	}()
	size := sizes{depth: 2, outgoing: 4, incoming: 4}
	conn := &Conn{link: newTCPLink(t.Context(), near, size), depth: 2, credits: 1, inbox: make(chan arrival, 2)}
	defer conn.link.close()
	for {
		if err := conn.advance(time.Time{}); err != nil {
			return err
		}
		if conn.credits > conn.depth {
			t.Fatalf("%d credits", conn.credits)
		}
	}
}

var nonsense = map[string][]byte{
	"above its limit":   packetOf(5, 0),
	"without credit":    bytes.Repeat(packetOf(1, 0), 3),
	"it did not have":   slices.Concat(packetOf(0, 1), packetOf(1, 1)),
	"an empty packet":   bytes.Repeat(packetOf(0, 0), 2),
	"the peer has gone": packetOf(4, 0)[:10],
}

func TestNonsenseEndsTheConnection(t *testing.T) {
	for text, stream := range nonsense {
		expectError(t, takeIn(t, stream), text)
	}
}

func FuzzPackets(f *testing.F) {
	for _, stream := range nonsense {
		f.Add(stream)
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		if err := takeIn(t, stream); errors.Is(err, ErrTimeout) {
			t.Error("a wait without a deadline timed out")
		}
	})
}

func TestRefusalByADyingPeerSaysThatItHasGone(t *testing.T) {
	for _, ended := range []error{ErrPeerGone, errForeign} {
		link := verbsLink{watch: &watch{done: make(chan struct{}), err: ended}}
		close(link.watch.done)
		link.takeIn([]ibv.Completion{{Status: ibv.StatusRemoteInvalidRequest}})
		if !errors.Is(link.err, ibv.StatusRemoteInvalidRequest) || errors.Is(link.err, ErrPeerGone) != errors.Is(ended, ErrPeerGone) {
			t.Errorf("after %v: %v", ended, link.err)
		}
	}
}
