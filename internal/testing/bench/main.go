// Command bench is `make bench`. It measures udpreplay and its peers at a
// receiver across a veth pair, and says which targets hold.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/spf13/pflag"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

type part struct {
	name    string
	measure func(*lab)
}

var parts = []part{
	{"array", measureArray},
	{"advance", measureAdvance},
	{"described", measureDescribed},
	{"control", measureControl},
	{"rate", measureRate},
	{"jumbo", measureJumbo},
	{"destinations", measureDestinations},
	{"pacing", measurePacing},
	{"accuracy", measureAccuracy},
	{"stall", measureStall},
	{"verbs", measureVerbs},
	{"verbs-paced", measurePacedFrames},
	{"verbs-recv", measureVerbsReceiving},
	{"start", measureStart},
	{"stream", measureStreaming},
	{"cpu", measureCPU},
	{"busy", measureBusyHost},
	{"threads", measureThreads},
	{"gen", measureGen},
	{"recv", measureRecv},
	{"record", measureRecording},
	{"load", measureLoad},
}

type settings struct {
	udpreplay, ska string
	tcpreplayPath  string
	peers          []contender // those given by templates
	only           []string
	rounds         int
	quick          bool
	out, charts    string
}

func main() {
	s, err := parseSettings(os.Args[1:])
	if errors.Is(err, pflag.ErrHelp) {
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	if os.Getenv(scratchVariable) != "" && os.Getpid() == 1 {
		// Packages testenv and card serve tests, so the parts run as tests.
		_ = flag.CommandLine.Parse(nil)
		testing.Main(func(_, _ string) (bool, error) { return true, nil }, []testing.InternalTest{{Name: "bench", F: s.run}}, nil, nil)
	}
	if err := runIsolated(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseSettings(args []string) (s settings, err error) {
	var names []string
	for _, p := range parts {
		names = append(names, p.name)
	}
	flags := pflag.NewFlagSet("bench", pflag.ContinueOnError)
	flags.StringVar(&s.udpreplay, "udpreplay", "./udpreplay", "the `PATH` of the program to measure")
	flags.StringVar(&s.ska, "ska", "", "the `PATH` of ska-sa/udpreplay")
	flags.StringVar(&s.tcpreplayPath, "tcpreplay", "", "the `PATH` of tcpreplay (default the installed one)")
	peers := flags.String("peers", "", peersHelp)
	flags.StringSliceVar(&s.only, "only", names, "the `PARTS` to run")
	flags.IntVar(&s.rounds, "rounds", 0, "run each contender `N` times (default 5, or 1 with --quick)")
	flags.BoolVar(&s.quick, "quick", false, "only try the harness, on short runs and small files")
	flags.StringVar(&s.out, "out", "build/bench", "the `FOLDER` for results.md")
	flags.StringVar(&s.charts, "charts", "", "the `FOLDER` for the charts (default that of --out)")
	if err := flags.Parse(args); err != nil {
		return s, err
	}
	for _, name := range s.only {
		if !slices.Contains(names, name) {
			return s, fmt.Errorf("no part is called %q: choose from %s", name, strings.Join(names, ","))
		}
	}
	switch {
	case flags.NArg() > 0:
		return s, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case flags.Changed("rounds") && s.rounds < 1:
		return s, errors.New("--rounds must be 1 or more")
	case s.rounds == 0 && s.quick:
		s.rounds = 1
	case s.rounds == 0:
		s.rounds = 5
	}
	s.peers, err = parsePeers(*peers)
	return s, err
}

const scratchVariable = "UDPREPLAY_BENCH_SCRATCH" // set in the process that runIsolated makes

// runIsolated runs this program again as the first process of new PID, mount and
// network namespaces. However that ends, the kernel then removes its children,
// its namespaces and the veth pair.
func runIsolated() error {
	if os.Geteuid() != 0 {
		return errors.New("namespaces, AF_XDP and the receiver's buffer need root")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	scratch, err := os.MkdirTemp("", "udpreplay-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)

	child := exec.CommandContext(ctx, "/proc/self/exe", os.Args[1:]...)
	child.Stdout, child.Stderr = os.Stdout, os.Stderr
	child.Env = append(os.Environ(), scratchVariable+"="+scratch, "TMPDIR="+scratch,
		"UDPREPLAY_TEST_BUILDS="+scratch, "UDPREPLAY_TEST_ISOLATED=1", "UDPREPLAY_TEST_NO_SKIP=1")
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL,
	}
	runtime.LockOSThread() // Pdeathsig follows the thread that forked
	if err := child.Start(); err != nil {
		return fmt.Errorf("make namespaces: %w", err)
	}
	if err := child.Wait(); err != nil {
		return fmt.Errorf("not everything was measured: %w", err)
	}
	return nil
}

// run goes on after a part that fails. A missed target is a result, not a failure.
func (s settings) run(t *testing.T) {
	// Threads find their network namespace in /proc, which must show this PID namespace.
	testenv.Must(t, syscall.Mount("proc", "/proc", "proc", 0, ""))
	shared := newRig(t, s)
	for _, p := range parts {
		if slices.Contains(s.only, p.name) {
			fmt.Fprintln(os.Stderr, "measuring", p.name)
			if !t.Run(p.name, func(t *testing.T) { p.measure(newLab(t, shared)) }) {
				shared.report.note("The part `%s` failed, and its rows are incomplete.", p.name)
			}
		}
	}
	text := shared.report.markdown()
	fmt.Print("\n", text, "\n")
	testenv.Must(t, save(s.out, "results.md", []byte(text)))
}
