package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/fakeverbs"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// The namespace keeps a guard that fails from listening or connecting for real.
func TestServeCopyAndPingRefuseBadInput(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	folder := t.TempDir()
	testenv.Must(t, os.WriteFile(filepath.Join(folder, "a"), []byte("short"), 0o600))
	for _, c := range []struct {
		line   string
		status int
		says   string
	}{
		{"serve --listen :10470", 2, "needs --token-file"},
		{"serve --listen 0.0.0.0", 2, "needs --token-file"},
		{"serve --listen [::]:1", 2, "needs --token-file"},
		{"serve --token-file a", 1, "from 16 to 4096 bytes"},
		{"serve --token-file /dev/zero", 1, "from 16 to 4096 bytes"},
		{"serve --root nowhere", 1, "--root"},
		{"serve --mode ibv", 1, "libibverbs"},
		{"serve --mode xdp", 2, "want ibv or socket"},
		{"serve folder", 2, "only flags"},
		{"copy a", 2, "HOST:PATH"},
		{"copy a b", 2, "not HOST:PATH"},
		{"copy a ./b:c", 2, "not HOST:PATH"},
		{"copy a me@127.0.0.1:", 2, "names a user"},
		{"copy a ./a 127.0.0.1:", 2, "the same name"},
		{"copy b 127.0.0.1:", 1, "b: no such file"},
		{"copy . 127.0.0.1:", 1, "not a regular file"},
		{"copy a [::1]:x:y", 1, "connect to [::1]:10470: connection refused (start udpreplay serve there first)"},
		{"ping", 2, "name one host"},
		{"ping 127.0.0.1:1", 2, "--port"},
		{"ping --size 15 ::1", 2, "16 or more"},
		{"ping --size 1MiB --batch 9 ::1", 2, "8 MiB"},
		{"ping --interval 2m ::1", 2, "--interval"},
		{"ping --timeout 0 ::1", 2, "--timeout"},
		{"ping --port 1 ::1", 1, "connect to [::1]:1: connection refused"},
	} {
		cmd := testenv.Udpreplay(t, strings.Fields(c.line)...)
		cmd.Dir, cmd.Env = folder, append(os.Environ(), fakeverbs.NoLibrary(t))
		testenv.Run(t, cmd).Expect(c.status, c.says)
	}
}

func TestATokenIsTheSameHoweverItIsSaved(t *testing.T) {
	const text, raw = "sixteen letters.", "\x80\xff\x00 not text, but random"
	utf16 := strings.Join(strings.Split(text+"\r\n", ""), "\x00")
	for saved, want := range map[string]string{
		text + "\n":                 text,
		text + "\r\n":               text,
		"\ufeff" + text + "\r\n":    text,
		"\xff\xfe" + utf16 + "\x00": text,
		"\xfe\xff\x00" + utf16:      text,
		raw:                         raw,
	} {
		flags := peerFlags{tokenFile: filepath.Join(t.TempDir(), "token")}
		testenv.Must(t, os.WriteFile(flags.tokenFile, []byte(saved), 0o600))
		if got, err := flags.token(); string(got) != want {
			t.Errorf("%q gives %q, %v", saved, got, err)
		}
	}
}

func TestAnotherUserNeedsATokenToStoreFiles(t *testing.T) {
	if os.Geteuid() != 0 {
		testenv.Missing(t, "root, to run a client as another user")
	}
	t.Parallel()
	readable := filepath.Join(filepath.Dir(testenv.Binary(t)), "shared-token") // in a folder that every user can enter
	testenv.Must(t, os.WriteFile(readable, []byte("a token, and a file to copy"), 0o644))
	nobody := func(args ...string) testenv.Result {
		cmd := testenv.Udpreplay(t, append(args, "--mode", "socket")...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		return testenv.Run(t, cmd)
	}
	root := t.TempDir()
	port := serveOverTCP(t, root)
	nobody("ping", "--port", port, "--count", "1", "--timeout", "1m", "127.0.0.1").Expect(0)
	nobody("copy", "--port", port, readable, "127.0.0.1:").Expect(1, "only the server's own user", "--token-file")
	if stored, err := os.ReadDir(root); err != nil || len(stored) > 0 {
		t.Errorf("the root holds %v, %v", stored, err)
	}
	port = serveOverTCP(t, root, "--token-file", readable)
	nobody("copy", "--port", port, "--token-file", readable, readable, "127.0.0.1:").Expect(0)
}

func TestRoundTripHistogram(t *testing.T) {
	want := " 1.02µs to  2.05µs  " + strings.Repeat("#", 40) + " 1000\n" +
		" 2.05µs to   4.1µs  " + strings.Repeat(" ", 40) + " 0\n" +
		"  4.1µs to  8.19µs  #" + strings.Repeat(" ", 39) + " 1\n"
	if got := roundTripHistogram([]uint64{10: 1000, 12: 1, 20: 0}); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
