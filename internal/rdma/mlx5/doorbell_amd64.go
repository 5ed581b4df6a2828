package mlx5

// Both are in assembly, so that the compiler keeps earlier stores before them.
// The processor keeps stores to ordinary memory in order by itself.

// ringDoorbell stores a doorbell record, and then writes to a register of the
// card. The register is write-combining memory, so a fence stands on each side.
//
//go:noescape
func ringDoorbell(record *uint32, count uint32, register uintptr, word uint64)

// storeRelease stores a doorbell record, without the cost of an atomic exchange.
//
//go:noescape
func storeRelease(record *uint32, count uint32)
