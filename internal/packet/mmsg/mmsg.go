// Package mmsg declares what sendmmsg and recvmmsg take, which x/sys/unix lacks.
package mmsg

import "golang.org/x/sys/unix"

// A Header is the kernel's struct mmsghdr.
type Header struct {
	unix.Msghdr
	Length uint32 // bytes that were sent or received
}
