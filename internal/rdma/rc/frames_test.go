package rc

import (
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/testing/fakeverbs"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestReceiverWaitsOnAfterBadOffers(t *testing.T) {
	fakeverbs.Load(t, fakeverbs.Options{Devices: []fakeverbs.Device{{Interface: "lo"}}, MaxDepth: 64})
	listener, err := ListenFrames("127.0.0.1:0")
	testenv.Must(t, err)
	address, rejected, accepted := listener.Addr().String(), 0, make(chan error)
	rejections := make(chan error, 8)
	listener.Rejected = func(_ netip.AddrPort, reason error) { rejections <- reason }
	noRoom := errors.New("no room for the receives")
	go func() {
		_, err := listener.AcceptFrames(t.Context(), ibv.CQConfig{Depth: 100}, func(r *Receiver) error {
			rejected = len(rejections)
			if r.Depth != 64 || r.Largest != 1514 {
				t.Errorf("depth %d, largest %d", r.Depth, r.Largest)
			}
			return noRoom
		})
		accepted <- err
	}()

	expectError(t, tryDial(t.Context(), address, nil, 1), "ping needs udpreplay serve")
	tooLarge := goodTerms().Terms
	tooLarge.Largest = LargestFrame + 1
	for text, offer := range map[string]terms{"to 65589 bytes": tooLarge, "names the GID": goodTerms().Terms} {
		h, err := dial(t.Context(), address, frames, nil)
		testenv.Must(t, err)
		_, err = h.propose(t.Context(), offer)
		expectError(t, errors.Join(err, h.tcp.Close()), text)
	}

	sender, err := OpenSender(address)
	testenv.Must(t, err)
	defer sender.Close()
	expectError(t, sender.Connect(t.Context(), 100, 1514), noRoom.Error())
	if err := <-accepted; !errors.Is(err, noRoom) || rejected != 3 || sender.Depth != 16 {
		t.Errorf("%v after %d rejections, with depth %d", err, rejected, sender.Depth)
	}
}

// A host that loses power sends no FIN.
func TestSilentHostIsNoticed(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	link := testenv.NewLink(t, 0, 1500)
	var listener net.Listener
	var err error
	link.AtFar(func() { listener, err = net.Listen("tcp", link.Far.IPv4+":0") })
	testenv.Must(t, err)
	defer listener.Close()
	tcp := dialTCP(t, listener.Addr().String()).(*net.TCPConn)
	testenv.Must(t, watchHost(tcp, time.Second))
	w := startWatch(tcp, new(endOfRun))
	link.AtFar(func() {
		testenv.Must(t, netlink.LinkSetDown(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: link.Far.Name}}))
	})
	select {
	case <-w.done:
	case <-time.After(time.Minute): // Go's own keep-alive takes longer than this
	}
	if err := w.gone(); !errors.Is(err, ErrPeerGone) {
		t.Errorf("the watch says %v", err)
	}
}
