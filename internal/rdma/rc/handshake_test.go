package rc

import (
	"bytes"
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var testToken = []byte("a token for the tests")

// echoServer returns its address. It sends each message back.
func echoServer(t *testing.T, token []byte, mode Mode) string {
	listener, err := Listen("127.0.0.1:0", token)
	testenv.Must(t, err)
	done := make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		listener.Serve(t.Context(), func(request Request) {
			conn, err := request.Accept(t.Context(), Options{Mode: mode, Largest: request.Largest()})
			if err != nil {
				return
			}
			defer conn.Close()
			for {
				got, err := conn.Receive(time.Time{})
				if err != nil || sendBytes(conn, got.Data) != nil {
					return
				}
			}
		})
	}()
	return listener.Addr().String()
}

func sendBytes(conn *Conn, data []byte) error {
	buffer, err := conn.Reserve(time.Time{})
	if err != nil {
		return err
	}
	return conn.Send(copy(buffer, data))
}

func tryDial(ctx context.Context, address string, token []byte, depth int) error {
	conn, err := Dial(ctx, address, Ping, 1<<16, Options{Mode: Socket, Token: token, Largest: 1 << 16, Depth: depth})
	if err == nil {
		conn.Close()
	}
	return err
}

func expectError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q", err, text)
	}
}

func dialTCP(t *testing.T, address string) net.Conn {
	conn, err := net.Dial("tcp", address)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// fakeServer gives its first connection to serve.
func fakeServer(t *testing.T, serve func(*net.TCPConn)) string {
	listener, err := Listen("127.0.0.1:0", nil)
	testenv.Must(t, err)
	t.Cleanup(listener.Close)
	go func() {
		if conn, err := listener.tcp.AcceptTCP(); err == nil {
			defer conn.Close()
			serve(conn)
		}
	}()
	return listener.Addr().String()
}

func TestRefusals(t *testing.T) {
	address := echoServer(t, nil, Socket)
	expectError(t, tryDial(t.Context(), address, testToken, 1), "the server has no token")
	expectError(t, tryDial(t.Context(), address, nil, 129), "8 MiB in flight")
	h, err := dial(t.Context(), address, frames, nil)
	testenv.Must(t, err)
	defer h.tcp.Close()
	_, err = h.propose(t.Context(), goodTerms().Terms)
	expectError(t, err, "this is udpreplay serve, and --rdma needs udpreplay recv --rdma")
}

func TestTokenIsNotSentAndProofsCannotBeReplayed(t *testing.T) {
	upstream := dialTCP(t, echoServer(t, testToken, Socket))
	recorded := make(chan []byte)
	testenv.Must(t, tryDial(t.Context(), fakeServer(t, func(client *net.TCPConn) {
		var sent bytes.Buffer
		go func() { _, _ = io.Copy(client, upstream) }()
		_, _ = io.Copy(upstream, io.TeeReader(client, &sent))
		recorded <- sent.Bytes()
	}), testToken, 1))
	sent := <-recorded
	if bytes.Contains(sent, testToken) {
		t.Error("the token was sent")
	}
	again := dialTCP(t, upstream.RemoteAddr().String())
	_, err := again.Write(sent)
	testenv.Must(t, err)
	testenv.Must(t, readRecord(again, kindChallenge, new(challenge)))
	expectError(t, readRecord(again, kindAnswer, new(signedTerms)), "the tokens differ")
}

func TestServerMustProveTheTokenToo(t *testing.T) {
	impostor := fakeServer(t, func(client *net.TCPConn) {
		var offer signedTerms
		_ = readRecord(client, kindHello, new(hello))
		_ = writeRecord(client, kindChallenge, &challenge{NeedsToken: 1})
		_ = readRecord(client, kindOffer, &offer)
		_ = writeRecord(client, kindAnswer, &offer)
	})
	expectError(t, tryDial(t.Context(), impostor, testToken, 1), "the tokens differ")
}

func TestHandshakeHasDeadlines(t *testing.T) {
	usual := handshakeTime
	handshakeTime = 200 * time.Millisecond
	t.Cleanup(func() { handshakeTime = usual })
	expectError(t, readRecord(dialTCP(t, echoServer(t, nil, Socket)), kindChallenge, new(challenge)), "refused: the peer does not answer")
	mute := fakeServer(t, func(client *net.TCPConn) { _, _ = io.Copy(io.Discard, client) })
	expectError(t, tryDial(t.Context(), mute, nil, 1), "the peer does not answer")
}

func TestSilentConnectionsKeepNobodyOut(t *testing.T) {
	address := echoServer(t, nil, Socket)
	oldest := dialTCP(t, address)
	for range mostPending {
		dialTCP(t, address)
	}
	testenv.Must(t, tryDial(t.Context(), address, nil, 1))
	if rest, err := io.ReadAll(oldest); len(rest) > 0 || err != nil {
		t.Errorf("the oldest was not pushed out: %q, %v", rest, err)
	}
}
