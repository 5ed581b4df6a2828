package main

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/udpreplay/udpreplay/internal/rdma/rc"
)

const (
	servePort = 10470
	// Someone who records a handshake can test guesses against it, so a token must be long.
	shortestToken, longestToken = 16, 4096 // bytes
)

// peerFlags are what serve, copy and ping share.
type peerFlags struct {
	mode      rc.Mode
	tokenFile string
	port, tos int
}

func (p *peerFlags) define(group *pflag.FlagSet) {
	group.Var(wordValue(&p.mode, map[string]rc.Mode{"ibv": rc.Verbs, "socket": rc.Socket}), "mode",
		"use only this `MODE`: ibv (RDMA) or socket (TCP); by default RDMA is tried first")
	group.StringVar(&p.tokenFile, "token-file", "", "authenticate with the secret in `FILE`, the same at both ends")
	group.Var(intValue(&p.tos, 0, 255), "tos", "set the IP type of service or traffic class to `N`")
}

// options are a client's.
func (p *peerFlags) options(token []byte) rc.Options {
	return rc.Options{Mode: p.mode, Token: token, TOS: uint8(p.tos)}
}

func (p *peerFlags) defineClient(flags *flagSet) {
	group := flags.group("Connection")
	p.port = servePort
	group.Var(intValue(&p.port, 1, math.MaxUint16), "port", "connect to TCP port `N` (default 10470)")
	p.define(group)
}

// address takes a name or an address, which may be in brackets.
func (p *peerFlags) address(host string) string {
	return net.JoinHostPort(strings.Trim(host, "[]"), strconv.Itoa(p.port))
}

// token is nil without --token-file.
func (p *peerFlags) token() ([]byte, error) {
	if p.tokenFile == "" {
		return nil, nil
	}
	file, err := os.Open(p.tokenFile)
	if err != nil {
		return nil, fmt.Errorf("read the token: %w", err)
	}
	defer file.Close()
	// An editor may have saved it with a byte order mark, or as UTF-16.
	decoded := transform.NewReader(file, unicode.BOMOverride(transform.Nop))
	text, err := io.ReadAll(io.LimitReader(decoded, longestToken+1))
	if err != nil {
		return nil, fmt.Errorf("read the token: %w", err)
	}
	token := bytes.TrimSpace(text)
	if len(token) < shortestToken || len(text) > longestToken {
		return nil, fmt.Errorf("the token in %s must have from %d to %d bytes (make one with: head -c 32 /dev/urandom | base64)",
			p.tokenFile, shortestToken, longestToken)
	}
	return token, nil
}

// carrierOf says in words what carries a connection, and why if it was the second choice.
func carrierOf(conn *rc.Conn) string {
	switch {
	case conn.Device != "":
		return "over RDMA, on " + conn.Device
	case conn.Fallback != nil:
		return fmt.Sprintf("over TCP, since RDMA is not available: %v", conn.Fallback)
	}
	return "over TCP"
}

// peerModeOf is the --mode that a connection turned out to have.
func peerModeOf(conn *rc.Conn) string {
	if conn.Device != "" {
		return "ibv"
	}
	return "socket"
}
