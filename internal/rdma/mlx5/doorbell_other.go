//go:build !amd64

package mlx5

// findLibrary refuses other processors, so these are never called.

func ringDoorbell(*uint32, uint32, uintptr, uint64) { panic("mlx5: not on this processor") }

func storeRelease(*uint32, uint32) { panic("mlx5: not on this processor") }
