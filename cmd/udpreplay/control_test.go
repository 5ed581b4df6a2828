package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// An answer is a reply as a script reads it.
type answer struct {
	Type, Command, Error string
	OK, Paused           bool
	Time                 time.Time
	Packet               int
	Packets              *int
	Timestamp            *int64
	Seconds              *int64 `json:"timestamp_seconds"`
}

func answersIn(t *testing.T, stdout string) (answers []answer) {
	for line := range strings.Lines(stdout) {
		var a answer
		testenv.Must(t, json.Unmarshal([]byte(line), &a))
		if a.Type == "control" {
			answers = append(answers, a)
		}
	}
	return answers
}

// runWithInput runs a replay that reads its commands from that text.
func runWithInput(t *testing.T, input string, args ...string) testenv.Result {
	cmd := testenv.Udpreplay(t, append(args, "--control=-")...)
	cmd.Stdin = strings.NewReader(input)
	return testenv.Run(t, cmd).Expect(0)
}

func TestEachLineOfCommandsGetsOneReply(t *testing.T) {
	t.Parallel()
	sink := testenv.Listen(t, "127.0.0.1:0")
	lines := []struct{ text, cause string }{
		{"\ufeffstatus\r\n", ""}, {"\n", "empty"}, {strings.Repeat("stop ", 40_000) + "\n", "longer than 64"},
		{"\x1b[2J\u009b\xff\n", "no command"},
		{"  pps\t2 k \n", ""}, {"pps 2 3\n", "pps: want"}, {"fault drop=1%, for=1s\n", ""}, {"clear", ""},
	}
	var input strings.Builder
	for _, line := range lines {
		input.WriteString(line.text)
	}
	result := runWithInput(t, input.String(), "--start-at=command", "--port", sink.Port(), "100")
	answers := answersIn(t, result.Stdout)
	readyFirst := strings.HasPrefix(result.Stdout, `{"type":"ready"`)
	if len(answers) != len(lines) || !readyFirst || strings.ContainsAny(result.Stdout, "\x1b\u009b") {
		t.Fatalf("stdout is %.2000s", result.Stdout)
	}
	for i, a := range answers {
		cause := lines[i].cause
		if a.OK != (cause == "") || !strings.Contains(a.Error, cause) || a.OK != a.Paused || a.OK == a.Time.IsZero() {
			t.Fatalf("%.20q gets %+v", lines[i].text, a)
		}
	}
	var summary replaySummary
	result.Summary(&summary)
	if summary.Type != "summary" || summary.Packets != 0 || *answers[0].Packets != 0 {
		t.Errorf("stdout is %.2000s", result.Stdout)
	}
	sink.Take(0)
}

func TestTheEndOfStandardInputStopsARun(t *testing.T) {
	t.Parallel()
	sink := testenv.Listen(t, "127.0.0.1:0")
	var summary replaySummary
	runWithInput(t, "status\n", "--pps=100", "--port", sink.Port(), "100").Summary(&summary)
	sink.Take(int(summary.Packets))

	// A step of this would take minutes.
	long := capgen.Write(t, streamgen.SPEAD{PacketsPerHeap: 500}.Datagrams(2))
	runWithInput(t, "start\n", "--start-at=command", "--pps=1", "--port", sink.Port(), long).Summary(&summary)
	sink.Take(int(summary.Packets))

	// So would these delayed packets.
	runWithInput(t, "status\n", "--fault=delay=10m", "--pps=100", "--port", sink.Port(), "100")

	later := fmt.Sprint("--start-at=@", time.Now().Add(time.Hour).Unix())
	runWithInput(t, "", later, "--port", sink.Port(), "100")
	answers := answersIn(t, runWithInput(t, "clear\nstop\n", later, "--port", sink.Port(), "100").Stdout)
	if len(answers) != 2 || !strings.Contains(answers[0].Error, "takes only stop") || !answers[1].OK {
		t.Errorf("before the start, the replies are %+v", answers)
	}
	sink.Take(0)
}

type controlClient struct {
	t *testing.T
	net.Conn
	replies *bufio.Scanner
}

func dialControl(t *testing.T, path string) *controlClient {
	conn, err := net.Dial("unix", path)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	testenv.Must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return &controlClient{t, conn, bufio.NewScanner(conn)}
}

func (c *controlClient) command(line string) answer {
	_, err := fmt.Fprintln(c, line)
	testenv.Must(c.t, err)
	if !c.replies.Scan() {
		c.t.Fatalf("%s gets no reply: %v", line, c.replies.Err())
	}
	reply := answersIn(c.t, c.replies.Text())[0]
	if !reply.OK {
		c.t.Fatalf("%s gets %+v", line, reply)
	}
	return reply
}

func TestAControlSocketServesSeveralClients(t *testing.T) {
	t.Parallel()
	sink, path := testenv.Listen(t, "127.0.0.1:0"), filepath.Join(t.TempDir(), "s")
	capture := capgen.Write(t, streamgen.VDIF{Threads: 2, FPS: 10, FirstSecond: 50}.Datagrams(20))
	sender := testenv.Start(t, testenv.Udpreplay(t, "--control", path, "--start-at=command", "--advance=vdif:fps=10",
		"--pps=200", "--repeat=0", "--port", sink.Port(), capture))
	sender.Await("ready: waiting for the command start")
	if file, err := os.Stat(path); err != nil || file.Mode() != os.ModeSocket|0o600 {
		t.Fatalf("the socket is %v: %v", file, err)
	}
	testenv.Run(t, testenv.Udpreplay(t, "--control", path, "--port", sink.Port(), "100")).Expect(1, "another program listens")

	deaf, hasty, client := dialControl(t, path), dialControl(t, path), dialControl(t, path)
	_, err := io.WriteString(deaf, strings.Repeat("\n", 50_000)) // its replies fill the socket
	testenv.Must(t, err)
	_, err = io.WriteString(hasty, "status\nstatus\nstart\n")
	testenv.Must(t, err)
	testenv.Must(t, hasty.Close())
	eventually(t, func() bool { return *client.command("status").Packets > 30 })
	skewed := client.command("fault thread=1,clock=+10")
	eventually(t, func() bool { return client.command("status").Packet > skewed.Packet })
	stopped := client.command("stop")
	sender.Wait().Expect(0, fmt.Sprintf("%d with a wrong clock", (stopped.Packet-skewed.Packet)/2))

	arrivals := sink.Take(stopped.Packet)
	for thread, a := range arrivals[skewed.Packet:][:2] {
		second, frame := int64(a.Payload[0]), int64(a.Payload[4])
		if second != *skewed.Seconds+int64(thread) || frame != *skewed.Timestamp {
			t.Errorf("thread %d has second %d, frame %d, and the reply %d, %d", thread, second, frame, *skewed.Seconds, *skewed.Timestamp)
		}
	}
	if _, err := os.Lstat(path); err == nil {
		t.Error("the socket is left")
	}
}

func TestAControlSocketReplacesOnlyAStaleOne(t *testing.T) {
	t.Parallel()
	sink, folder := testenv.Listen(t, "127.0.0.1:0"), t.TempDir()
	start := func(name string) *testenv.Process {
		cmd := testenv.Udpreplay(t, "--control", name, "--start-at=command", "--port", sink.Port(), "100")
		cmd.Dir = folder
		return testenv.Start(t, cmd)
	}
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		sender := start("@\x1b")
		sender.Await(`start on @\x1b`)
		dialControl(t, filepath.Join(folder, "@\x1b")).command("status")
		sender.Signal(signal)
		sender.Wait()
		if left, _ := os.ReadDir(folder); (len(left) == 1) != (signal == syscall.SIGKILL) {
			t.Errorf("%v leaves %v", signal, left)
		}
	}
	testenv.Must(t, os.WriteFile(filepath.Join(folder, "notes"), nil, 0o600))
	for name, cause := range map[string]string{"notes": "is no socket", "no/such": "no such file",
		strings.Repeat("s", 108): "at most 107"} {
		start(name).Wait().Expect(1, "make the control socket", cause)
	}
	sink.Take(0)
}

func TestControlIsRefusedWhereItCannotWork(t *testing.T) {
	t.Parallel()
	for args, cause := range map[string]string{
		"--start-at=command 100": "needs --control", "--control= 100": "takes the path", "--control=- -": "cannot come from there",
		"--control=- /dev/stdin": "cannot come from there", "--control=- --pause 100": "with --pause",
		"--control=- --write=x 100": "with --write", "--control=- --launch=env 100": "with --launch",
		"--start-at=comand 100": "the word command",
	} {
		testenv.Run(t, testenv.Udpreplay(t, strings.Fields(args)...)).Expect(2, cause)
	}
}
