//go:build !noverbs

package ibv_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/testing/fakeverbs"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// impatient gives up on a silent peer after 8 ms, and at once on one with no receive.
var impatient = ibv.Retry{Timeout: 10, Count: 1, RNRTimer: 1}

type peer struct {
	*rig
	qp *ibv.QP
}

func newPeer(t *testing.T, device string, timestamps bool) peer {
	r := newRig(t, device, timestamps)
	return peer{r, own(r.pd.NewRCQP(r.config()))(t)}
}

// pathTo addresses a QP on the same port.
func (p peer) pathTo(number uint32, retry ibv.Retry) ibv.Path {
	port, err := p.device.Port(1)
	testenv.Must(p.t, err)
	path := ibv.Path{RemoteQP: number, LocalPSN: p.qp.Number(), RemotePSN: number, MTU: port.MTU, RemoteLID: port.LID, Retry: retry}
	if port.NeedsGID {
		gid := port.GIDs[max(0, slices.IndexFunc(port.GIDs, func(gid ibv.GID) bool { return gid.Addr.Is4In6() }))]
		path.RemoteGID, path.LocalGIDIndex = gid.Addr, gid.Index
	}
	return path
}

func newPair(t *testing.T, device string, timestamps bool, retry ibv.Retry) (a, b peer) {
	a, b = newPeer(t, device, timestamps), newPeer(t, device, timestamps)
	testenv.Must(t, a.qp.Connect(a.pathTo(b.qp.Number(), retry)))
	testenv.Must(t, b.qp.Connect(b.pathTo(a.qp.Number(), retry)))
	return a, b
}

// eachDevice runs a test on emulated RoCE and InfiniBand, or else on the real
// device that IBV_TEST_DEVICE names.
func eachDevice(t *testing.T, test func(t *testing.T, device string)) {
	if device := os.Getenv("IBV_TEST_DEVICE"); device != "" {
		test(t, device)
		return
	}
	for _, device := range []fakeverbs.Device{{Name: "roce", Interface: "absent"},
		{Name: "ib", Interface: "absent", Fabric: fakeverbs.InfiniBand}} {
		t.Run(device.Name, func(t *testing.T) {
			load(t, fakeverbs.Options{Devices: []fakeverbs.Device{device}})
			test(t, device.Name)
		})
	}
}

func TestReliableMessagesWaitForReceives(t *testing.T) {
	eachDevice(t, func(t *testing.T, device string) {
		a, b := newPair(t, device, false, ibv.Retry{})
		var messages [][]byte
		for _, size := range []int{0, 1, 4097, 32 << 10, slotBytes, slotBytes, slotBytes, 9014} {
			messages = append(messages, make([]byte, size))
			_, _ = rand.Read(messages[len(messages)-1])
		}
		a.send(a.qp, messages...)
		if early, err := a.cq.Wait(10 * time.Millisecond); len(early) > 0 || err != nil {
			t.Fatal(early, err)
		}
		b.lend(b.qp, len(messages), slotBytes)
		for i, c := range b.await(len(messages)) {
			if c.Err() != nil || !c.Received() || !bytes.Equal(b.slot(i)[:c.Bytes], messages[i]) {
				t.Errorf("message %d differs: %+v", i, c)
			}
		}
		testenv.Must(t, a.await(1)[0].Err())
	})
}

func TestReliableInlineSendIsCopied(t *testing.T) {
	eachDevice(t, func(t *testing.T, device string) {
		a, b := newPair(t, device, false, ibv.Retry{})
		request := a.chain([]byte("as posted"))
		request.Init(a.slot(0)[:9], 0) // it needs no key
		request.SetSignalled(true)
		request.SetInline(true)
		testenv.Must(t, second(a.qp.PostSend(request)))
		clear(a.slot(0))
		b.lend(b.qp, 1, 64)
		expect(t, "message", string(b.slot(0)[:b.await(1)[0].Bytes]), "as posted")
		testenv.Must(t, a.await(1)[0].Err())
	})
}

func TestReliableFailures(t *testing.T) {
	for want, spoil := range map[ibv.Status]func(receiver peer){
		ibv.StatusRNRRetriesExceeded: func(peer) {},
		ibv.StatusRetriesExceeded:    func(p peer) { testenv.Must(p.t, p.qp.Close()) },
	} {
		t.Run(want.Error(), func(t *testing.T) {
			eachDevice(t, func(t *testing.T, device string) {
				a, b := newPair(t, device, false, ibv.Retry{Timeout: 14, Count: 1, RNRTimer: 1})
				spoil(b)
				a.send(a.qp, []byte("one"), []byte("two"))
				completions := a.await(2)
				expect(t, "first", completions[0].Status, want)
				expect(t, "second", completions[1].Status, ibv.StatusFlushed)
			})
		})
	}
}

func TestShortReceiveFailsBothEnds(t *testing.T) {
	load(t, fakeverbs.Options{})
	a, b := newPair(t, "fake0", false, ibv.Retry{})
	b.lend(b.qp, 1, 2)
	a.send(a.qp, []byte("long"))
	expect(t, "receiver", b.await(1)[0].Status, ibv.StatusLocalLength)
	expect(t, "sender", a.await(1)[0].Status, ibv.StatusRemoteInvalidRequest)
}

func TestWrongPathReachesNobody(t *testing.T) {
	for name, spoil := range map[string]func(*ibv.Path){
		"PSN": func(p *ibv.Path) { p.LocalPSN++ },
		"MTU": func(p *ibv.Path) { p.MTU /= 2 },
		"GID": func(p *ibv.Path) { p.RemoteGID = p.RemoteGID.Next() },
	} {
		t.Run(name, func(t *testing.T) {
			load(t, fakeverbs.Options{})
			a, b := newPeer(t, "fake0", false), newPeer(t, "fake0", false)
			path := a.pathTo(b.qp.Number(), impatient)
			spoil(&path)
			b.lend(b.qp, 1, 64)
			testenv.Must(t, a.qp.Connect(path))
			testenv.Must(t, b.qp.Connect(b.pathTo(a.qp.Number(), impatient)))
			a.send(a.qp, []byte("lost"))
			expect(t, "status", a.await(1)[0].Status, ibv.StatusRetriesExceeded)
		})
	}
}

func TestPartitionAndTrafficClass(t *testing.T) {
	host := load(t, fakeverbs.Options{Devices: []fakeverbs.Device{{Fabric: fakeverbs.InfiniBand}, {}}})
	r := newRig(t, "fake0", false)
	config := r.config()
	config.PKey = 0x0001 // an IPoIB interface may leave out the bit of full membership
	own(r.pd.NewRCQP(config))(t)
	expect(t, "index", host.Report().PKeyIndex, 1)
	config.PKey = 0x8002
	if _, err := r.pd.NewRCQP(config); err == nil || !strings.Contains(err.Error(), "not in the partition 0x8002") {
		t.Errorf("in a foreign partition: %v", err)
	}
	p := newPeer(t, "fake1", false)
	path := p.pathTo(1, impatient)
	path.TrafficClass = 106
	testenv.Must(t, p.qp.Connect(path))
	expect(t, "class", host.Report().TrafficClass, 106)
}

func TestInvalidPathsAreRefused(t *testing.T) {
	load(t, fakeverbs.Options{})
	p := newPeer(t, "fake0", false)
	for _, spoil := range []func(*ibv.Path){
		func(p *ibv.Path) { p.RemoteGID, p.RemoteLID = netip.Addr{}, 1 },
		func(p *ibv.Path) { p.MTU = 1500 },
		func(p *ibv.Path) { p.RemoteQP = 1 << 24 },
		func(p *ibv.Path) { p.LocalGIDIndex = 256 },
		func(p *ibv.Path) { p.Retry.Count = 8 },
	} {
		path := p.pathTo(1, impatient)
		spoil(&path)
		expectError(t, p.qp.Connect(path), unix.EINVAL)
	}
}

func TestTimestampsAcrossAWrap(t *testing.T) {
	const mask = 1<<40 - 1
	load(t, fakeverbs.Options{ClockKHz: 1000, ClockMask: mask, ClockStart: mask - 300_000}) // wraps after 0.3 s
	a, b := newPair(t, "fake0", true, ibv.Retry{})
	b.lend(b.qp, 2, 64)
	start := time.Now()
	a.send(a.qp, []byte("before"))
	earlier := a.await(1)[0].ticks
	time.Sleep(310 * time.Millisecond)
	a.send(a.qp, []byte("after"))
	later := a.await(1)[0].ticks
	between := a.device.Attributes().Clock.Between(earlier, later)
	if later > mask/2 || between < 310*time.Millisecond || between > time.Since(start)+time.Microsecond {
		t.Errorf("from %#x to %#x is %v, in %v", earlier, later, between, time.Since(start))
	}
}

func TestFailedPollIsNotAnEmptyQueue(t *testing.T) {
	load(t, fakeverbs.Options{FailPolls: true})
	for _, timestamps := range []bool{false, true} {
		if _, err := newPeer(t, "fake0", timestamps).cq.Poll(); !errors.Is(err, syscall.EIO) {
			t.Errorf("with timestamps %v, the error is %v", timestamps, err)
		}
	}
}

func TestPeerInAnotherProcessIsKilled(t *testing.T) {
	const parentQP = "IBV_TEST_PARENT_QP"
	if text := os.Getenv(parentQP); text != "" {
		number, err := strconv.Atoi(text)
		testenv.Must(t, err)
		p := newPeer(t, "fake0", false)
		p.lend(p.qp, 2, 64)
		testenv.Must(t, p.qp.Connect(p.pathTo(uint32(number), impatient)))
		fmt.Println(p.qp.Number(), "is ready")
		p.await(2) // the second never comes
		return
	}
	nic := load(t, fakeverbs.Options{})
	p := newPeer(t, "fake0", false)
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), fmt.Sprint(parentQP, "=", p.qp.Number()))
	child := testenv.Start(t, nic.Attach(cmd))
	var number uint32
	testenv.Must(t, second(fmt.Sscan(child.Await("is ready"), &number)))
	testenv.Must(t, p.qp.Connect(p.pathTo(number, impatient)))
	p.send(p.qp, []byte("alive"))
	testenv.Must(t, p.await(1)[0].Err())
	child.Signal(syscall.SIGKILL)
	child.Wait()
	p.send(p.qp, []byte("dead"))
	expect(t, "status", p.await(1)[0].Status, ibv.StatusRetriesExceeded)
}
