package main

import (
	"context"
	"encoding/hex"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/packet/endpoint"
	"github.com/udpreplay/udpreplay/internal/rdma/rc"
	"github.com/udpreplay/udpreplay/internal/remote/serve"
	"github.com/udpreplay/udpreplay/internal/remote/stage"
)

const (
	mostPeers = 1024
	// peerPatience is how long a client may be silent before it loses its place.
	peerPatience = 2 * time.Minute
)

type serveFlags struct {
	peerFlags
	listen   *net.TCPAddr
	root     string
	maxPeers int
}

func serveCommand() *command {
	return &command{
		name:    "serve",
		summary: "Take files from copy, and answer ping.",
		examples: []string{
			"udpreplay serve --root /data/captures",
			"udpreplay serve --listen 192.0.2.7:10470 --token-file token --root /data/captures --json",
		},
		define: func(flags *flagSet) action {
			f := &serveFlags{listen: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: servePort}, maxPeers: 16}
			group := flags.group("Server")
			group.Var(parsed(&f.listen, parseListenAddress), "listen",
				"listen on `ADDR:PORT` (default 127.0.0.1:10470); any address but loopback needs --token-file")
			group.StringVar(&f.root, "root", "", "store files in and below `DIR`; without it, only pings are answered")
			group.Var(intValue(&f.maxPeers, 1, mostPeers), "max-peers", "serve up to `N` peers at once (default 16)")
			f.define(group)
			return f.run
		},
	}
}

// parseListenAddress also takes a bare port, on loopback, and a bare address.
func parseListenAddress(text string) (*net.TCPAddr, error) {
	host, port, hasPort := endpoint.Split(text)
	if _, err := strconv.Atoi(text); err == nil {
		host, port = "127.0.0.1", text
	} else if !hasPort {
		port = strconv.Itoa(servePort)
	}
	return net.ResolveTCPAddr("tcp", net.JoinHostPort(host, port))
}

// A storedLine is the JSON of one finished file, at either end.
type storedLine struct {
	Type         string  `json:"type"`
	Path         string  `json:"path"` // from the server's root
	File         string  `json:"file"` // on this host
	Peer         string  `json:"peer"`
	Bytes        int64   `json:"bytes"`
	ResumedBytes int64   `json:"resumed_bytes"`
	XXH128       string  `json:"xxh128"`
	Seconds      float64 `json:"seconds"`
}

func newStoredLine(file stage.File, local, peer string) storedLine {
	return storedLine{"file", file.Path, local, peer, file.Size, file.Resumed, hex.EncodeToString(file.Digest), file.Elapsed.Seconds()}
}

// A storedSummary sums up finished files.
type storedSummary struct {
	Type    string  `json:"type"`
	Files   int64   `json:"files"`
	Bytes   int64   `json:"bytes"`
	Seconds float64 `json:"seconds"`
}

func (f *serveFlags) run(ctx context.Context, out *console, operands []string) error {
	if len(operands) > 0 {
		return usagef("serve takes only flags, not %s", operands[0])
	}
	if !f.listen.IP.IsLoopback() && f.tokenFile == "" {
		return usagef("%v is not a loopback address, so it needs --token-file", f.listen)
	}
	token, err := f.token()
	if err != nil {
		return err
	}
	out.outliveReader()
	var files, bytes atomic.Int64
	server := serve.Server{
		Mode: f.mode, TOS: uint8(f.tos), MaxPeers: f.maxPeers, Patience: peerPatience,
		Connected: func(peer netip.AddrPort, service rc.Service, conn *rc.Conn) {
			out.noticef("%v: %v %s", peer, service, carrierOf(conn))
		},
		Stored: func(peer netip.AddrPort, file stage.File) {
			files.Add(1)
			bytes.Add(file.Size)
			out.printf("stored %s (%s) from %v\n", escape(file.Path), units.Size(file.Size), peer)
			out.printJSON(newStoredLine(file, filepath.Join(f.root, file.Path), peer.String()))
		},
		Failed: func(peer netip.AddrPort, err error) { out.warnf("%v: %v", peer, err) },
	}
	offered := "pings only"
	if f.root != "" {
		if f.root, err = filepath.Abs(f.root); err != nil {
			return fmt.Errorf("--root: %w", err)
		}
		if server.Root, err = os.OpenRoot(f.root); err != nil {
			return fmt.Errorf("--root: %w", err)
		}
		defer server.Root.Close()
		offered = "pings, and files for " + f.root
	}
	listener, err := rc.Listen(f.listen.String(), token)
	if err != nil {
		return err
	}
	defer listener.Close()
	if f.mode == rc.Verbs {
		if err := listener.CheckVerbs(); err != nil {
			return fmt.Errorf("--mode ibv: %w", err)
		}
	}
	started := time.Now()
	out.noticef("listening on %v, ready for %s", listener.Addr(), offered)
	out.printReady([]string{listener.Addr().String()}, "")
	server.Run(ctx, listener)
	out.printf("stored %s, %s\n", units.Count(files.Load(), "file"), units.Size(bytes.Load()))
	out.printJSON(storedSummary{"summary", files.Load(), bytes.Load(), time.Since(started).Seconds()})
	return nil
}
