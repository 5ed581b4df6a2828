package rxetest

import (
	"os"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/guest"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

const deviceVariable = "UDPREPLAY_TEST_RXE" // the rxe device to use; set in the guest

func TestMain(m *testing.M) { guest.Main(m, os.Getenv(deviceVariable) != "") }

// TestInGuest boots the guest. In there it checks that the device is up.
func TestInGuest(t *testing.T) {
	if os.Getenv(deviceVariable) != "" {
		t.Log("rxe is at", rxeAddress(t))
		return
	}
	guest.Run(t, guest.Machine{
		Package:  "internal/testing/rxetest",
		Folder:   t.TempDir(),
		Prebuilt: []func(testing.TB) string{testenv.Binary, card.Library, ibvTests},
		Env:      []string{deviceVariable + "=rxe0"},
	})
}
