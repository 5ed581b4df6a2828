package ibv_test

import (
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/ibv"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// Send one frame out of a card.
func Example() {
	memory := must(unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
	defer unix.Munmap(memory) //nolint:errcheck // a whole mapping
	device := must(ibv.Open("mlx5_0"))
	defer device.Close()
	pd := must(device.NewPD())
	defer pd.Close()
	region := must(pd.Register(memory, ibv.ReadOnly))
	defer region.Close()
	cq := must(device.NewCQ(ibv.CQConfig{Depth: 1, Waitable: true}))
	defer cq.Close()
	qp := must(pd.NewRawQP(ibv.QPConfig{SendCQ: cq, SendDepth: 1}))
	defer qp.Close()

	request, frame := &ibv.SendRequests(memory)[0], memory[ibv.SendRequestBytes:][:60]
	copy(frame, []byte{2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 0x88, 0xb5}) // destination, source, EtherType
	request.Init(frame, region.Key())
	request.SetSignalled(true)
	must(qp.PostSend(request))
	for _, completion := range must(cq.Wait(time.Second)) {
		fmt.Println(completion.Status)
	}
}

// List the ports of the host, and the network interfaces on them.
func ExampleDevices() {
	names, err := ibv.Devices()
	if errors.Is(err, errors.ErrUnsupported) {
		fmt.Println("no verbs here:", err)
		return
	}
	for _, name := range must(names, err) {
		device := must(ibv.Open(name))
		for number := range device.Attributes().Ports {
			port := must(device.Port(number + 1))
			fmt.Println(name, port.Number, port.State, port.Interfaces)
		}
		_ = device.Close()
	}
}

// Receive one UDP packet, as a whole frame.
func ExampleQP_AddFlow() {
	memory := must(unix.Mmap(-1, 0, 16<<10, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
	defer unix.Munmap(memory) //nolint:errcheck // a whole mapping
	device := must(ibv.Open("mlx5_0"))
	defer device.Close()
	pd := must(device.NewPD())
	defer pd.Close()
	region := must(pd.Register(memory, ibv.LocalWrite))
	defer region.Close()
	cq := must(device.NewCQ(ibv.CQConfig{Depth: 1, Waitable: true}))
	defer cq.Close()
	qp := must(pd.NewRawQP(ibv.QPConfig{RecvCQ: cq, RecvDepth: 1}))
	defer qp.Close()

	request, buffer := &ibv.RecvRequests(memory)[0], memory[ibv.RecvRequestBytes:]
	request.Init(buffer, region.Key())
	must(qp.PostRecv(request))
	link := must(net.InterfaceByName(must(device.Port(1)).Interfaces[0]))
	if err := qp.AddFlow(ibv.Flow{MAC: link.HardwareAddr, Destination: netip.MustParseAddrPort("192.0.2.1:7148")}); err != nil {
		log.Fatal(err)
	}
	for _, completion := range must(cq.Wait(time.Minute)) {
		if completion.Err() == nil {
			fmt.Printf("%x\n", buffer[:completion.Bytes])
		}
	}
}

func ExampleClock_Between() {
	clock := ibv.Clock{KHz: 156_250, Mask: 1<<48 - 1} // from Device.Attributes
	sent, answered := uint64(1<<48-125), uint64(500)  // from CQ.Ticks, with a wrap between them
	fmt.Println(clock.Between(sent, answered))
	// Output: 4µs
}
