package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/udpreplay/udpreplay/replay"
)

// launchers lists the variables that give a process its rank and the number of
// ranks. Slurm's come last: mpirun inside a Slurm job inherits that job's.
// SLURM_NTASKS will not do: a batch script has it too, and runs only as rank 0.
var launchers = [][2]string{
	{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
	{"PMI_RANK", "PMI_SIZE"},
	{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
}

// parseShard reads I/N, or auto.
func parseShard(text string) (replay.Shard, error) {
	if text == "auto" {
		for _, names := range launchers {
			rank, size := os.Getenv(names[0]), os.Getenv(names[1])
			if rank == "" || size == "" {
				continue
			}
			shard, err := parseShard(rank + "/" + size)
			if err != nil {
				err = fmt.Errorf("%s=%s and %s=%s are not a valid shard", names[0], rank, names[1], size)
			}
			return shard, err
		}
		return replay.Shard{}, errors.New("no rank from Slurm, Open MPI or PMI is in the environment: " +
			"run under srun or mpirun, or give I/N")
	}
	before, after, _ := strings.Cut(text, "/")
	index, indexErr := strconv.ParseUint(before, 10, 20)
	count, countErr := strconv.ParseUint(after, 10, 20)
	if indexErr != nil || countErr != nil || index >= count {
		return replay.Shard{}, errors.New("want I/N with I from 0 to N-1, such as 0/4, or auto")
	}
	return replay.Shard{Index: int(index), Count: int(count)}, nil
}

func parseShardBy(text string) (string, error) {
	if !slices.Contains(choices["--shard-by"], text) {
		return "", errors.New("want source, flow or packet")
	}
	return text, nil
}
