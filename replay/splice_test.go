package replay

import (
	"bytes"
	"encoding/binary"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// A spliced payload is read from our memory when the receiver takes it, here after the player has closed.
func TestALateReaderGetsWhatWasSent(t *testing.T) {
	const count, size, passes, room = 500, 8264, 3, 64 << 20
	receiver, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	testenv.Must(t, err)
	defer receiver.Close()
	raw, err := receiver.SyscallConn()
	testenv.Must(t, err)
	testenv.Must(t, raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, room) }))
	if err != nil {
		testenv.Missing(t, "large socket buffers (root)")
	}
	datagrams, buffer := capgen.Numbered(count, size), make([]byte, size+1)
	for i, d := range datagrams {
		binary.LittleEndian.PutUint32(d.Payload[5000:], uint32(7*i))
	}
	for name, config := range map[string]Config{
		"plain":    {},
		"advance":  {Advance: []string{"u64le@0", "u32le@5000"}},
		"streamed": {Memory: MinMemory},
		"faults":   {FaultRules: []string{"share=30%,corrupt=payload", "share=20%,reorder", "share=10%,corrupt=truncate"}},
	} {
		want, _ := written(t, datagrams, config, Run{Repeat: passes})
		config.Destination = receiver.LocalAddr().(*net.UDPAddr).AddrPort()
		player := open(t, &list{datagrams: datagrams}, config)
		_, err := player.Run(t.Context(), Run{Repeat: passes})
		testenv.Must(t, err)
		testenv.Must(t, player.Close())
		for i, d := range want {
			testenv.Must(t, receiver.SetReadDeadline(time.Now().Add(time.Minute)))
			if n, err := receiver.Read(buffer); err != nil || !bytes.Equal(buffer[:n], d.Payload) {
				t.Fatalf("%s: datagram %d is not what was sent: %v", name, i, err)
			}
		}
	}
}
