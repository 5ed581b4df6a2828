// Package ibv drives RDMA network cards through libibverbs: raw-packet queue
// pairs that send and receive whole Ethernet frames, and reliable ones that
// carry messages. It offers SEND and RECV only, so no memory is open to a peer.
//
// The library (rdma-core 32 or later) is loaded at first use, so a program
// builds with no C compiler and runs on hosts without it. There [Devices] and
// [Open] fail with an error that matches [errors.ErrUnsupported]. The build tag
// noverbs drops the loader, which makes the program fully static.
//
// # Memory
//
// The card and the library keep addresses that Go's collector cannot see.
// Buffers, [SendRequest] and [RecvRequest] values must lie outside the Go heap,
// in memory from mmap.
//
// # Closing
//
// Close in reverse: QP, then MR and CQ, then PD, then Device, and unmap memory
// last. Every Close is safe twice and on a nil pointer.
//
// # Concurrency
//
// A Device and a PD may be shared. A CQ belongs to one goroutine at a time, and
// so does each of a QP's two queues. Nothing may be closed while it is in use.
package ibv
