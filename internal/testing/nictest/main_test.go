package nictest

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/guest"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// dumps is the folder of the cables' dumps. It is set only in the guest.
var dumps = os.Getenv("UDPREPLAY_GUEST_DUMPS")

func TestMain(m *testing.M) { guest.Main(m, dumps != "") }

// TestInGuest boots the guest. In there it checks that the cards have their drivers.
func TestInGuest(t *testing.T) {
	if dumps != "" {
		for _, c := range cards {
			c.plugIn(t)
		}
		return
	}
	testenv.Program(t, "ethtool", "ethtool")
	folder := t.TempDir()
	// The fourth serial port carries the guest's requests to pull a cable.
	qemu := []string{"-serial unix:requests -monitor unix:monitor"}
	go passCableRequests(listen(t, folder, "requests"), listen(t, folder, "monitor"))
	for _, c := range cards {
		qemu = append(qemu, c.qemuOptions())
	}
	guest.Run(t, guest.Machine{
		Package:  "internal/testing/nictest",
		Folder:   folder,
		Prebuilt: []func(testing.TB) string{testenv.Binary},
		Settings: []string{
			"RXE_SUITE=trixie-backports", // virtio_net sends without copying from Linux 6.13 on
			fmt.Sprint("RXE_CACHE=/tmp/nic-kernel-", os.Getuid()),
			"RXE_MODULES=virtio_net e1000e sch_fq sch_fq_codel sch_cake",
			"RXE_QEMU=" + strings.Join(qemu, " "),
		},
		Env: []string{"UDPREPLAY_GUEST_DUMPS=" + folder},
	})
}

func listen(t *testing.T, folder, name string) net.Listener {
	listener, err := net.Listen("unix", filepath.Join(folder, name))
	testenv.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// passCableRequests gives QEMU's monitor the guest's set_link commands, and no others.
func passCableRequests(requests, monitors net.Listener) {
	serial, err := requests.Accept()
	if err != nil { // no guest was booted
		return
	}
	defer serial.Close()
	monitor, err := monitors.Accept()
	if err != nil {
		return
	}
	defer monitor.Close()
	go func() { _, _ = io.Copy(io.Discard, monitor) }()
	allowed := regexp.MustCompile(`^set_link \w+ (on|off)$`)
	for lines := bufio.NewScanner(serial); lines.Scan(); {
		if allowed.MatchString(lines.Text()) {
			_, _ = fmt.Fprintln(monitor, lines.Text()) // the guest waits in vain if this fails
		}
	}
}
