// Package rc connects two udpreplay processes reliably. They meet over TCP, and
// then use an RC queue pair or go on over TCP. Only SEND and RECV are used, so
// no memory is open to the peer.
//
// [Sender] and [Receiver] only make and connect a queue pair, for callers that
// post and poll by themselves. [Conn] carries messages, under credits.
//
// The rest of this comment defines what --rdma, serve, copy and ping exchange. The handshake and all messages
// share one version, protocol version 1. Partial files have their own.
//
// Numbers are unsigned and big-endian, and sizes in brackets are in bytes. A value that is out of range, or a
// message out of turn, ends the connection.
//
// # Handshake
//
// The client connects over TCP. Each record is UDPR [4], version [1], kind [1], length [2], and a body of that
// length. This header and the refusal are the same in every version. Each end allows the handshake 10 seconds.
//
// The kinds, with their senders and bodies:
//
//   - 1 hello (client): service [1] (1 frames, 2 copy, 3 ping), random nonce [32].
//   - 2 challenge (server): token needed [1] (0 or 1), random nonce [32].
//   - 3 offer (client): terms [39], proof [32].
//   - 4 answer (server): terms [39], proof [32].
//   - 5 end of run (client): frames sent [8].
//   - 0 refusal (either): the reason in UTF-8, up to 1,024 bytes, in place of any record.
//
// The terms are:
//
//   - transports [1]: 1 TCP, 2 verbs. An offer may have both; an answer picks one. Without verbs, all from
//     addressing on is zero.
//   - depth [4]: Messages or frames in flight, 1 to 65,536.
//   - largest [4]: The largest message or frame that this end sends, up to 1 MiB.
//   - addressing [1]: 1 InfiniBand, 2 RoCE v1, 3 RoCE v2; the same at both ends.
//   - GID needed [1]: 1 on RoCE, and on InfiniBand ports that need a global header. If either end needs it, both
//     use it.
//   - GID [16]: Unicast. On RoCE it is this end's TCP address, or over loopback the same at both ends.
//   - LID [2]: 1 to 0xbfff on InfiniBand, else 0.
//   - MTU [2]: 256, 512, 1024, 2048 or 4096. The smaller of the two is used.
//   - QP number [4]: 2 to 0xfffffe.
//   - PSN [4]: The first that this end sends; 24 bits.
//
// Without a token a proof is zero. With one it is the HMAC-SHA256, keyed with the token, of the version, the
// record's kind, the hello's body, the challenge's body and the record's terms. A client with a token refuses a
// server without one. Nothing after the handshake is authenticated.
//
// The server posts its receives before it answers. With verbs the TCP connection stays open and idle, and its end
// says that the peer has gone.
//
// # Frames
//
// Verbs only. Each SEND is one Ethernet frame without its FCS, of up to 65,589 bytes. There are no credits: the
// queue pair retries while the receiver has no buffer. Once every send has completed, the client writes the end of
// run. A connection that closes without it means that the sender died.
//
// # Packets and credits
//
// Copy and ping exchange packets: length [4], credits [4], and a message of that length. With verbs each packet is
// one SEND. With TCP they follow the answer on the same connection.
//
// The answer repeats the offer's depth, which is at most 1,024. Depth times largest is at most 8 MiB. Each end
// starts with depth credits, and spends one on each message. The receiver returns it, in any later packet, once
// the buffer is free.
//
// A packet of length 0 costs no credit, and is sent only to return half of the depth or more. The one exception is
// the greeting: with verbs the client first sends a packet of length 0 without credits, whose acknowledgement
// shows that RDMA gets through. So depth + 3 posted receives always suffice.
//
// # Copy messages
//
// Each is kind [1], flags [1], permissions [2], zero [4], number [8] and a payload. Flags and permissions are zero
// except in an offer. A digest is XXH3-128 with seed 0, high half first.
//
// The kinds, with their senders:
//
//   - 1 offer (client). Number: the file's size. Payload: PATH, a zero byte, the source's base name; up to 4,096
//     bytes.
//   - 7 accept (server). Number: bytes in the partial file, up to the size; 0 without resume.
//   - 11 present (server). Number: 0.
//   - 2 check (client). Number: an offset, up to 64 MiB beyond the last.
//   - 8 digest (server). Number: that offset. Payload: digest of the partial file up to there.
//   - 3 start (client). Number: the last offset checked or the one before, where the first is 0.
//   - 4 data (client). Number: its offset, with no gap. Payload: up to 256 KiB.
//   - 5 finish (client). Number: the size. Payload: digest of the whole.
//   - 9 stored (server). Number: the size. Payload: the path from the root.
//   - 6 cancel (client). Number: 0.
//   - 10 failed (server). Number: 0. Payload: the reason.
//
// The flags are 1 force, 2 resume, 4 make folders, 8 PATH is a folder, and 16 keep.
//
// A file takes offer and accept, any number of check and digest, start, data, and finish. Every offer ends in
// exactly one stored or failed. Failed may come at any time, also as the answer to cancel, and the server then
// ignores messages until the next offer. Stored means that the file and its folder have been synced.
//
// With keep, the server answers present instead of accept if a file of that size has the final name. The client
// then sends checks up to the size, which get no answer, and finish. The file is left as it is, and counts as
// stored if the digests agree.
//
// # Ping messages
//
// A probe is sequence [8], counted from 1, turnaround [8], which is zero, and padding. The reply is the same
// message with the turnaround set: the nanoseconds from the probe's arrival to just before the reply was posted.
//
// # Partial files
//
// Version 1. The file NAME is received as .NAME.udpreplay-part1 in the same folder. The last digit is the version.
// Where that would exceed 255 bytes, NAME is replaced by its digest in hexadecimal. No file can be copied to such
// a name.
//
// It holds the first bytes of the file and nothing else, so a rename completes it. Its contents are never trusted:
// a resume compares them with the source. The server that writes it holds an exclusive flock on it. One that is
// not locked can be deleted.
package rc
