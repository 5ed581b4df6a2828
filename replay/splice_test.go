package replay

import (
	"bytes"
	"encoding/binary"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/internal/tx/send/socket"
	"github.com/udpreplay/udpreplay/pcap"
)

// A spliced payload is read from our memory when the receiver takes it, here after the player has closed.
func TestALateReaderGetsWhatWasSent(t *testing.T) {
	const count, size, passes, room = 500, 8264, 3, 64 << 20
	receiver := listenWithRoom(t, room)
	datagrams, buffer := capgen.Numbered(count, size), make([]byte, size+1)
	for i, d := range datagrams {
		binary.LittleEndian.PutUint32(d.Payload[5000:], uint32(7*i))
	}
	for name, config := range map[string]Config{
		"plain":            {},
		"heads":            {Advance: []string{"u64le@0"}},
		"heads and faults": {Advance: []string{"u64le@0"}, FaultRules: []string{"share=30%,corrupt=payload", "share=20%,reorder", "duplicate=10%"}},
		"no head":          {Advance: []string{"u64le@0", "u32le@5000"}},
		"streamed":         {Memory: MinMemory},
		"faults":           {FaultRules: []string{"share=30%,corrupt=payload", "share=20%,reorder", "share=10%,corrupt=truncate"}},
	} {
		want, _ := written(t, datagrams, config, Run{Repeat: passes})
		config.Destination = receiver.LocalAddr().(*net.UDPAddr).AddrPort()
		player := open(t, &list{datagrams: datagrams}, config)
		_, err := player.Run(t.Context(), Run{Repeat: passes})
		testenv.Must(t, err)
		testenv.Must(t, player.Close())
		for i, d := range want {
			if n, err := receiver.Read(buffer); err != nil || !bytes.Equal(buffer[:n], d.Payload) {
				t.Fatalf("%s: datagram %d is not what was sent: %v", name, i, err)
			}
		}
	}
}

// So many heads fill the sender's arena several times, while the first still wait in the receiver's socket.
func TestNoLentHeadEverChanges(t *testing.T) {
	const count, size, passes = 50, 4096 + 500, 40
	receiver := listenWithRoom(t, 64<<20)
	player := open(t, &list{datagrams: capgen.Numbered(count, size)},
		Config{Advance: []string{"u64le@0"}, Destination: receiver.LocalAddr().(*net.UDPAddr).AddrPort()})
	_, err := player.Run(t.Context(), Run{Repeat: passes, PPS: 1e6, Burst: 5})
	testenv.Must(t, err)
	testenv.Must(t, player.Close())
	bodies, buffer := capgen.Numbered(count, size), make([]byte, size+1)
	for i := range uint64(count * passes) {
		n, err := receiver.Read(buffer)
		if err != nil || binary.LittleEndian.Uint64(buffer) != i || !bytes.Equal(buffer[8:n], bodies[i%count].Payload[8:]) {
			t.Fatalf("datagram %d is not what was sent: %.16x, %v", i, buffer, err)
		}
	}
}

func TestClonesShareTheirBodies(t *testing.T) {
	const clones, size = 200, 8264
	var want []pcap.Datagram
	for _, d := range capgen.Numbered(10, size) {
		for range clones {
			d.Payload = bytes.Clone(d.Payload)
			binary.LittleEndian.PutUint64(d.Payload, uint64(len(want)))
			want = append(want, d)
		}
	}
	for _, rules := range [][]string{nil, {"u64le@0"}} {
		played, _ := written(t, want, Config{ShareBodies: true, Advance: rules, Memory: 4 << 20}, Run{}, func(p *Player) {
			if p.Contents().Streamed {
				t.Errorf("%d bytes of payload with 10 bodies do not fit in 4 MiB", len(want)*size)
			}
		})
		sameInOrder(t, played, want)
	}
}

func listenWithRoom(t *testing.T, room int) *net.UDPConn {
	receiver, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = receiver.Close() })
	raw, err := receiver.SyscallConn()
	testenv.Must(t, err)
	testenv.Must(t, raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, room) }))
	if err != nil {
		testenv.Missing(t, "large socket buffers (root)")
	}
	testenv.Must(t, receiver.SetReadDeadline(time.Now().Add(2*time.Minute)))
	return receiver
}

func TestBodiesLieApartOnlyToBeSplicedOrShared(t *testing.T) {
	capture := streamgen.VDIF{FPS: 4, DataSize: 8192}.Datagrams(8)
	for _, c := range []struct {
		config Config
		apart  bool
	}{
		{Config{}, socket.HaveSplice()},
		{Config{NoSplice: true}, false},
		{Config{NoGSO: true}, false},
		{Config{NoSplice: true, ShareBodies: true}, true},
	} {
		c.config.Advance = []string{"vdif"}
		slabs := open(t, &list{datagrams: capture}, c.config).feed.Slabs()
		packet := slabs[len(slabs)-1].At(0)
		if apart := packet.BodySize > 0; apart != c.apart || int(packet.Size) != len(capture[0].Payload) {
			t.Errorf("with %+v, %d of %d bytes lie apart", c.config, packet.BodySize, packet.Size)
		}
	}
}
