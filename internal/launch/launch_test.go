package launch

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/udpreplay/udpreplay/internal/base/digest"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/replay"
)

func TestOrdersKeepAnyTextInOnePlainWord(t *testing.T) {
	want := order{Job: Job{Args: []string{":", "", "a b'\"$(c)\n\xff"}}, Task: play, Run: replay.Run{PPS: 1.0 / 3},
		From: replay.Position{Place: 7}}
	word, err := want.word()
	testenv.Must(t, err)
	got, err := parseOrder(word)
	if err != nil || !reflect.DeepEqual(got, want) || strings.ContainsAny(word, " :'\"$\n=+/") {
		t.Errorf("%s gives %+v, %v", word, got, err)
	}
}

func TestMessagesSurviveLabelsAndInterleaving(t *testing.T) {
	var sent [2]message
	var lines [2][]string
	for shard := range sent {
		sent[shard].Ready = new(strings.Repeat(fmt.Sprint(shard, " é+. "+marker), 200))
		var out bytes.Buffer
		testenv.Must(t, writeMessage(&out, shard, sent[shard]))
		lines[shard] = strings.Split(strings.TrimSpace(out.String()), "\n")
	}
	parts := assembler{}
	for i := range 2 * len(lines[0]) {
		line := lines[i%2][i/2]
		shard, got, err := parts.add("[1,0]<stdout>: " + line + "\r\n")
		if last := i/2 == len(lines[0])-1; err != nil || len(line) > 900 || shard != i%2 || last != (got != nil) || last &&
			!cmp.Equal(*got, sent[shard]) {
			t.Fatalf("line %d gives %d, %+v, %v", i, shard, got, err)
		}
	}
}

func FuzzTake(f *testing.F) {
	f.Add(marker+`1 {"Hello":{"Shards":2}}.`, marker+`1 {"Done":{"Failure":{"Kind":9}}}.`)
	f.Fuzz(func(t *testing.T, first, second string) {
		s := &session{Team: &Team{options: Options{Relay: func(_, _ string) {}}, relayed: map[string]bool{}}, parts: assembler{}}
		s.take(first)
		s.take(second)
		if len(s.members) > 1 && s.verdict(t.Context(), nil) == nil {
			t.Error("two lines cannot be the whole reports of two senders")
		}
	})
}

func TestTheTotalHasEveryFieldOfEitherShard(t *testing.T) {
	var full replay.Stats
	for _, field := range reflect.ValueOf(&full).Elem().Fields() {
		switch field.Kind() {
		case reflect.Bool:
			field.SetBool(true)
		case reflect.String: // the session chooses the advice
		case reflect.Struct:
			field.Set(reflect.ValueOf(time.Unix(5, 0)))
		default:
			field.Set(reflect.ValueOf(5).Convert(field.Type()))
		}
	}
	if diff := cmp.Diff(full, alongside(alongside(replay.Stats{}, full), replay.Stats{})); diff != "" {
		t.Error(diff)
	}
	slow := full
	slow.Scheduled = 4
	if total := alongside(full, slow); total.Packets != 10 || total.Heaps != 5 || !total.FellShort() {
		t.Errorf("%+v", total)
	}
}

// A recording is what a sender says in a check.
type recording struct {
	hello
	ahead       time.Duration
	hash        string
	mute, stuck bool // it says nothing, or nothing after hello
}

// openRecorded has a launcher that plays back three senders, of which change alters the second, and then runs a command.
func openRecorded(t *testing.T, change func(*recording), then string) error {
	var out bytes.Buffer
	for shard := range 3 {
		r := recording{hello: hello{fmt.Sprint("tx", shard), "v1", 3}, hash: "abc"}
		if shard == 1 {
			change(&r)
		}
		if r.mute {
			continue
		}
		testenv.Must(t, writeMessage(&out, shard, message{Hello: &r.hello}))
		if !r.stuck {
			done := &outcome{Loaded: &Loaded{Captures: []digest.File{{Name: "a.pcap", SHA256: r.hash}}}}
			testenv.Must(t, writeMessage(&out, shard, message{Time: time.Now().Add(r.ahead), Done: done}))
		}
	}
	file := filepath.Join(t.TempDir(), "output")
	testenv.Must(t, os.WriteFile(file, out.Bytes(), 0o600))
	options := Options{Launcher: fmt.Sprintf("cat %q; %s; :", file, then), Version: "v1", Patience: 300 * time.Millisecond,
		Relay: func(_, _ string) {}}
	_, err := Open(t.Context(), options, replay.Run{})
	return err
}

func TestTheCheckNamesTheHostAtFault(t *testing.T) {
	for want, c := range map[string]struct {
		change func(*recording)
		then   string
	}{
		"tx1 (shard 1) has udpreplay v2":    {func(r *recording) { r.Version = "v2" }, ":"},
		"capture on tx1 (shard 1) differs":  {func(r *recording) { r.hash = "abd" }, ":"},
		"clock of tx1 (shard 1) seems 59m":  {func(r *recording) { r.ahead = time.Hour - time.Second }, ":"},
		"clock of tx1 (shard 1) seems 1h0m": {func(r *recording) { r.ahead = -time.Hour }, ":"},
		"tx1 calls itself shard 1 of 1":     {func(r *recording) { r.Shards = 1 }, ":"},
		"tx1 (shard 1) died, so":            {func(r *recording) { r.stuck = true }, ":"},
		"tx1 (shard 1) died, hangs":         {func(r *recording) { r.stuck = true }, "sleep 60"},
		"shard 1 never started":             {func(r *recording) { r.mute = true }, "(trap '' USR1; sleep 60)"},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			began := time.Now()
			if err := openRecorded(t, c.change, c.then); err == nil || !strings.Contains(err.Error(), want) ||
				time.Since(began) > 50*time.Second {
				t.Errorf("%v, after %v", err, time.Since(began))
			}
		})
	}
}

func TestAFailureKeepsItsKind(t *testing.T) {
	for _, kind := range kinds {
		if got := newFailure(fmt.Errorf("some: %w", kind)); !errors.Is(got, kind) || errors.Is(got, os.ErrClosed) {
			t.Errorf("%v gives %+v", kind, got)
		}
	}
}

// playedBack is a session of three senders, of which each tells those messages.
func playedBack(t *testing.T, team *Team, task task, messages func(shard int) []message) *session {
	var out bytes.Buffer
	for shard := range 3 {
		for _, m := range append([]message{{Hello: &hello{Host: fmt.Sprint("tx", shard), Shards: 3}}}, messages(shard)...) {
			testenv.Must(t, writeMessage(&out, shard, m))
		}
	}
	team.options.Launcher = fmt.Sprintf("printf '%%s' '%s'; :", &out)
	s, _ := team.launch(t.Context(), order{Task: task})
	return s
}

func newTestTeam(relay func(hosts, line string)) *Team {
	return &Team{options: Options{Patience: time.Minute, Relay: relay}, relayed: map[string]bool{}}
}

func TestTheAdviceIsThatOfTheSlowestHost(t *testing.T) {
	s := playedBack(t, newTestTeam(nil), play, func(shard int) []message {
		stats := replay.Stats{Packets: 1, Elapsed: 100, Scheduled: 95, Advice: "it stalled"}
		if shard == 1 {
			stats.Scheduled, stats.Advice = 25, "the link was full"
		}
		return []message{{Done: &outcome{Stats: stats}}}
	})
	if got := s.total().Advice; got != "tx1 (shard 1) was the slowest host: the link was full" {
		t.Error(got)
	}
}

func TestANoticeNamesItsHostsUnlessAllGaveIt(t *testing.T) {
	var got []string
	team := newTestTeam(func(hosts, line string) { got = append(got, hosts+"|"+line) })
	notices := [][]message{{{Notice: "loaded\n"}}, {{Notice: "loaded\n"}, {Notice: "no GSO\n"}}, {{Notice: "loaded\n"}}}
	playedBack(t, team, describe, func(shard int) []message { return notices[shard] })
	notices[2] = append(notices[2], message{Notice: "eth0 went down\n"})
	playedBack(t, team, play, func(shard int) []message { return notices[shard] })
	if diff := cmp.Diff([]string{"|loaded", "tx1 (shard 1)|no GSO", "tx2 (shard 2)|eth0 went down"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestHostsThatTheLauncherKillsAfterADeathAreNotBlamed(t *testing.T) {
	s := &session{}
	for shard, heard := range []int64{11, 10, 11} {
		s.members = append(s.members, &member{shard: shard, heard: time.Unix(heard, 0)})
	}
	if err := s.verdict(t.Context(), nil); !strings.HasPrefix(fmt.Sprint(err), "shard 1 died") {
		t.Error(err)
	}
}
