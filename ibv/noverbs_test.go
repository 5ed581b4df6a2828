package ibv

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestBuildWithoutVerbsIsStatic(t *testing.T) {
	program := filepath.Join(t.TempDir(), "devices")
	build := exec.Command("go", "build", "-tags=noverbs", "-o", program, "./testdata/devices")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	testenv.Run(t, build).Expect(0)
	binary, err := elf.Open(program)
	testenv.Must(t, err)
	defer binary.Close()
	if binary.Section(".interp") != nil {
		t.Fatal("the program needs a loader")
	}
	testenv.Run(t, exec.Command(program)).Expect(1, "built without verbs", "unsupported: true")
}
