package nictest

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/doctor"
	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// A container may be allowed fewer huge pages than the host's pool has free.
func TestALimitOnHugePagesDoesNoHarm(t *testing.T) {
	set := func(path, value string) { testenv.Must(t, os.WriteFile(path, []byte(value), 0)) }
	set("/proc/sys/vm/nr_hugepages", "64")
	defer set("/proc/sys/vm/nr_hugepages", "0")
	const groups = "/sys/fs/cgroup"
	testenv.Must(t, unix.Mount("cgroup2", groups, "cgroup2", 0, ""))
	defer func() { testenv.Must(t, unix.Unmount(groups, 0)) }()
	set(groups+"/cgroup.subtree_control", "+hugetlb")
	path, err := os.MkdirTemp(groups, "container")
	testenv.Must(t, err)
	group, err := os.Open(path)
	testenv.Must(t, err)
	defer group.Close()
	contained := func(args ...string) testenv.Result {
		cmd := testenv.Udpreplay(t, args...)
		cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(group.Fd())}
		return testenv.Run(t, cmd).Expect(0)
	}

	capture := capgen.Write(t, capgen.Numbered(600, 8000))
	for _, limit := range []string{"0", "2M", "max"} {
		set(filepath.Join(path, "hugetlb.2MB.max"), limit)
		var claimed summary
		contained("--json", capture).Summary(&claimed)
		var host doctor.Report
		contained("doctor", "--json").Summary(&host)
		if claimed.Packets != 600 || host.HugePages != (limit == "max") {
			t.Errorf("with the limit %s, %d packets were sent, and huge_pages is %t", limit, claimed.Packets, host.HugePages)
		}
	}
}
