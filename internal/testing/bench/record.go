package main

import (
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

const (
	recordedSize  = 8264
	recordedBytes = 16 + 42 + recordedSize // in the file
	recordLength  = 2 * time.Second
)

// recordAt reports whether the rate was kept and all was recorded, and how many packets a second went into the file.
func (l *lab) recordAt(c contender, file string, pps float64) (whole bool, stored float64) {
	defer os.Remove(file)
	words := strings.Fields(strings.NewReplacer("{file}", file, "{interface}", l.link.Far.Name).Replace(c.template))
	var recorder *testenv.Process
	l.link.AtFar(func() {
		recorder = testenv.Start(l.t, l.pinned(l.receiverCPU, append([]string{c.program}, words...)...))
	})
	recorder.Await("listening")
	packets := int(pps * l.length(recordLength).Seconds())
	l.touchMemory(packets * recordedBytes)
	var sent struct {
		FellShort bool `json:"fell_short"`
	}
	began := time.Now()
	testenv.Run(l.t, l.pinned(l.senderCPU, l.udpreplay, "-q", "--json", "--burst=7", "--catch-up=2",
		"--host", receiver.Addr().String(), "--port", strconv.Itoa(int(receiver.Port())),
		"--pps", fmt.Sprint(pps), "--repeat", strconv.Itoa(packets), strconv.Itoa(recordedSize))).Expect(0).Summary(&sent)
	size, grew := int64(0), time.Now()
	// tcpdump takes up to a second to get its last packets from the kernel.
	for still := time.Now(); time.Since(still) < 1200*time.Millisecond; time.Sleep(20 * time.Millisecond) {
		if info, err := os.Stat(file); err == nil && info.Size() > size {
			still = time.Now()
			if info.Size() > size+4*mebibyte {
				grew = still
			}
			size = info.Size()
		}
	}
	recorder.Signal(syscall.SIGINT)
	if result := recorder.Wait(); result.Status != 3 { // with which recv reports its drops
		result.Expect(0)
	}
	info, err := os.Stat(file)
	testenv.Must(l.t, err)
	recorded := info.Size() / recordedBytes
	return !sent.FellShort && recorded == int64(packets), float64(recorded) / grew.Sub(began).Seconds()
}

// measureRecording gives both recorders one CPU and a kernel buffer of 128 MiB.
func measureRecording(l *lab) {
	const what, lowest, highest, halvings = "Recording 8,264 bytes into a tmpfs for 2 s", 50e3, 500e3, 6
	folder := l.t.TempDir()
	testenv.Must(l.t, syscall.Mount("tmpfs", folder, "tmpfs", 0, "size=8g"))
	defer func() { testenv.Must(l.t, syscall.Unmount(folder, 0)) }()
	// The kernel then cuts GSO buffers apart before the link, or tcpdump would record them whole.
	near, err := netlink.LinkByName(l.link.Near.Name)
	testenv.Must(l.t, err)
	testenv.Must(l.t, netlink.LinkSetGSOMaxSegs(near, 1))
	port := strconv.Itoa(int(receiver.Port()))
	tcpdump := contender{"tcpdump", testenv.Program(l.t, "tcpdump", "tcpdump"),
		"-Z root -B 131072 -i {interface} -w {file} udp dst port " + port}
	field := []contender{{"udpreplay recv", l.udpreplay, "recv -q --write {file} " + port}, tcpdump}
	results := l.inRounds(min(l.rounds, 3), what, field, func(c contender) (outcome, error) {
		if c == tcpdump { // or the kernel would answer each packet with an error
			var unread *net.UDPConn
			var err error
			l.link.AtFar(func() { unread, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(receiver)) })
			testenv.Must(l.t, err)
			defer unread.Close()
		}
		passed, failed, stored := lowest, highest, 0.0
		for range halvings {
			pps := math.Round(math.Sqrt(passed * failed))
			if whole, rate := l.recordAt(c, filepath.Join(folder, "got.pcap"), pps); whole {
				passed, stored = pps, rate
			} else {
				failed = pps
			}
		}
		return outcome{values: []float64{passed / 1e3, stored / 1e3}}, nil
	})
	l.report.figure(what+", highest rate without loss (kpps)", results[0])
	l.report.figure("The same, until the file is complete (kpps)", results[1])
	l.report.target(what+", highest rate without loss", results[0].ratio(tcpdump.name), " × tcpdump", atLeast(1.5))
}
