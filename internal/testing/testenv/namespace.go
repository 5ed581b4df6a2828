package testenv

import (
	"bytes"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
)

const isolatedVariable = "UDPREPLAY_TEST_ISOLATED" // set in a process that Isolate made

// Isolate runs the test again, alone, in a process with its own network and
// mount namespaces, where it is root and has only a loopback interface.
// It returns true in that process, and false in the first once that has ended:
//
//	if !testenv.Isolate(t) {
//		return
//	}
//
// env has more variables for that process, as NAME=VALUE.
func Isolate(t *testing.T, env ...string) bool {
	t.Helper()
	if os.Getenv(isolatedVariable) != "" {
		Must(t, loopbackUp())
		return true
	}
	var pattern []string
	for part := range strings.SplitSeq(t.Name(), "/") {
		pattern = append(pattern, "^"+regexp.QuoteMeta(part)+"$")
	}
	child := exec.Command(os.Args[0], "-test.v", "-test.timeout=5m", "-test.run="+strings.Join(pattern, "/"))
	child.Env = append(append(os.Environ(), env...), isolatedVariable+"=1")
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Unshareflags: syscall.CLONE_NEWNS}
	if os.Geteuid() != 0 {
		child.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		child.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		child.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	var printed bytes.Buffer
	child.Stdout, child.Stderr = &printed, &printed
	if err := child.Start(); err != nil {
		Missing(t, "network namespaces (root, or unprivileged user namespaces)")
	}
	switch err := child.Wait(); {
	case err != nil:
		t.Fatalf("%v\n%s", err, &printed)
	case strings.Contains(printed.String(), "--- SKIP: "+t.Name()+" "):
		t.Skip(printed.String()) //nolint:forbidigo // passes on what Missing said in the child
	case !strings.Contains(printed.String(), "--- PASS: "+t.Name()+" "):
		t.Fatalf("the isolated test did not run:\n%s", &printed)
	case testing.Verbose():
		t.Log(printed.String())
	}
	return false
}

func loopbackUp() error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return netlink.LinkSetUp(loopback)
}
