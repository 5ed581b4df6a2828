// Package replay sends captured UDP datagrams at a chosen rate.
//
// [Open] reads a [Source] into memory outside the Go heap, with every header,
// checksum and work request built, and opens a back end: kernel sockets, a
// raw-packet queue pair, AF_XDP or an RDMA connection. [Player.Run] then plays
// it, as often as needed and at any rate. The send loop allocates nothing.
//
// Every datagram is either sent or counted with its reason, in [Player.Input].
// [Stats] count the packets that have left, also after an error.
package replay
