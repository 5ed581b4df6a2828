package stage

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/rdma/rc"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// connect returns a client's connection to a Receiver, its root, and how it ends.
func connect(t *testing.T, patience time.Duration) (conn *rc.Conn, folder string, ended <-chan error) {
	folder = t.TempDir()
	root, err := os.OpenRoot(folder)
	testenv.Must(t, err)
	listener, err := rc.Listen("127.0.0.1:0", nil)
	testenv.Must(t, err)
	result, done := make(chan error, 1), make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		defer root.Close()
		listener.Serve(t.Context(), func(request rc.Request) {
			conn, err := request.Accept(t.Context(), rc.Options{Mode: rc.Socket, Largest: LargestReply})
			if err == nil {
				defer conn.Close()
				err = Receiver{root, patience, func(File) {}, func(error) {}}.Serve(conn)
			}
			result <- err
		})
	}()
	conn, err = Dial(t.Context(), listener.Addr().String(), rc.Options{Mode: rc.Socket})
	testenv.Must(t, err)
	t.Cleanup(conn.Close)
	return conn, folder, result
}

var (
	offerThree = message{kind: kindOffer, perm: 0o644, number: 3, payload: []byte("\x00a")}
	start      = message{kind: kindStart}
	data       = message{kind: kindData, payload: []byte("abc")}
	badFinish  = message{kind: kindFinish, number: 3, payload: make([]byte, digestSize)}
)

func TestWrongChecksumLeavesNothing(t *testing.T) {
	conn, folder, ended := connect(t, time.Minute)
	for _, m := range []message{offerThree, start, data, badFinish} {
		testenv.Must(t, send(conn, noDeadline, m))
	}
	client := outgoing{conn: conn}
	_, err := client.expect(kindAccept, noDeadline)
	testenv.Must(t, err)
	if _, err := client.expect(kindStored, noDeadline); !errors.As(err, new(FileError)) || !strings.Contains(err.Error(), "checksums") {
		t.Errorf("the verdict is %v", err)
	}
	conn.Close()
	testenv.Must(t, <-ended)
	if left, err := os.ReadDir(folder); err != nil || len(left) > 0 {
		t.Errorf("the root holds %v, %v", left, err)
	}
}

func TestMessagesOutOfTurnEndTheConnection(t *testing.T) {
	for name, messages := range map[string][]message{
		"no offer":         {data},
		"no start":         {offerThree, data},
		"start too far":    {offerThree, {kind: kindStart, number: 1}},
		"check too far":    {offerThree, {kind: kindCheck, number: 1}},
		"gap":              {offerThree, start, {kind: kindData, number: 1, payload: []byte("b")}},
		"more than said":   {offerThree, start, {kind: kindData, payload: []byte("abcd")}},
		"early finish":     {offerThree, start, badFinish},
		"a server's words": {offerThree, start, {kind: kindAccept}},
	} {
		conn, folder, ended := connect(t, time.Minute)
		for _, m := range messages {
			testenv.Must(t, send(conn, noDeadline, m))
		}
		if err := <-ended; err == nil || !strings.Contains(err.Error(), "out of turn") {
			t.Errorf("%s gives %v", name, err)
		}
		if _, err := os.Stat(filepath.Join(folder, "a")); err == nil {
			t.Errorf("%s gives a file", name)
		}
	}
}

func TestSilentClientIsDropped(t *testing.T) {
	if _, _, ended := connect(t, time.Millisecond); !errors.Is(<-ended, rc.ErrTimeout) {
		t.Error("it did not time out")
	}
}

// A crash may spoil the end of a partial file. What lies before it is kept.
func TestResumeKeepsThePiecesThatMatch(t *testing.T) {
	conn, folder, _ := connect(t, time.Minute)
	name := filepath.Join(t.TempDir(), "a")
	for path, tail := range map[string]string{name: "the true end", filepath.Join(folder, partialName("a")): "spoilt"} {
		file, err := os.Create(path)
		testenv.Must(t, err)
		_, err = file.WriteAt([]byte(tail), pieceSize)
		testenv.Must(t, errors.Join(err, file.Close()))
	}
	sender := Sender{Resume: true}
	file, err := sender.Send(t.Context(), conn, name)
	testenv.Must(t, err)
	got, err := os.ReadFile(filepath.Join(folder, "a"))
	testenv.Must(t, err)
	if file.Resumed != pieceSize || sender.Sent.Load() != 12 || string(got[pieceSize:]) != "the true end" {
		t.Errorf("resumed from %d, sent %d, and the file ends in %q", file.Resumed, sender.Sent.Load(), got[pieceSize:])
	}
}

func TestChunksAllocateNothing(t *testing.T) {
	conn, _, _ := connect(t, time.Minute)
	allocations := func(chunks int) float64 {
		name := filepath.Join(t.TempDir(), "a")
		testenv.Must(t, os.WriteFile(name, make([]byte, chunks*chunkSize), 0o644))
		return testing.AllocsPerRun(1, func() {
			_, err := (&Sender{Force: true}).Send(t.Context(), conn, name)
			testenv.Must(t, err)
		})
	}
	if few, many := allocations(1), allocations(101); many > few+50 {
		t.Errorf("both ends allocate %v times for 1 chunk, and %v times for 101", few, many)
	}
}

func encode(m message) []byte {
	buffer := make([]byte, headerSize)
	m.putHeader(buffer)
	return append(buffer, m.payload...)
}

// What is accepted must be exactly what we would have written, and name one file.
func FuzzParse(f *testing.F) {
	for _, m := range []message{offerThree, start, data, badFinish, {kind: kindOffer, payload: []byte("a/\x00../b")}} {
		f.Add(encode(m))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := parse(data)
		if err != nil {
			return
		}
		_, name := m.names()
		if !bytes.Equal(encode(m), data) || m.number < 0 ||
			m.kind == kindOffer && (!filepath.IsLocal(name) || filepath.Base(name) != name) {
			t.Errorf("%x is read as %+v", data, m)
		}
	})
}
