package doccheck

import (
	"slices"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// TestTheSweepThroughMPIWorks runs the block marked <!-- mpi -->, with all its tasks on this host.
func TestTheSweepThroughMPIWorks(t *testing.T) {
	testenv.Program(t, "mpirun", "openmpi-bin")
	if !testenv.Isolate(t) {
		return
	}
	blocks := readPage(t, "docs/guides/several-hosts.md").blocks
	sweep := blocks[slices.IndexFunc(blocks, func(b block) bool { return b.marked("mpi") })]
	const settings = " OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_plm=isolated\n"
	sweep.text = "export TMPDIR=" + t.TempDir() + settings + sweep.text
	testenv.Must(t, sweep.run(t, scratch(t)))
}
