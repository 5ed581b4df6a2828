// Package emulation is what the emulated card and the replacement libibverbs
// have in common: how a process is made to use one, and what it reports.
// See docs/contributing/verbs-testing.md.
//
// # What they check
//
// A violation goes to stderr, ends the process with status 86, and fails the test:
//
//   - States: a skipped state; a missing or extra attribute; a send before RTS.
//   - Memory: an unknown key; bytes outside their region; a receive into read-only memory; any remote access.
//   - In flight: a buffer changed, unmapped or deregistered before its send has completed.
//   - Queues: more requests or completions than fit. Only a polled completion frees slots.
//   - Closing: an object destroyed twice or before its users, or left open by a process that was not killed.
//   - Only card: a malformed WQE; a frame over the MTU or under 60 bytes; a flow rule that does not begin with Ethernet.
//   - Only fakeverbs: an event that is never acknowledged; an extended poll that is ended without having started.
//
// # How they differ from a card
//
//   - The card's frames leave and arrive through packet sockets, on a thread of its own. A flow rule takes its
//     frames from the kernel by a tc filter. Sent multicast does not loop back.
//   - Only the card's interface and its VLANs have GIDs. The kernel also gives them to bridges and macvlans;
//     one that rests on a VLAN cannot be used for raw frames.
//   - The rate limit counts frame bytes without FCS or preamble. The burst size is recorded and has no effect.
//   - The doorbell register is ordinary memory, so a missing memory barrier would not show.
//   - A device has one port. The memlock limit, the fault counts and out_of_buffer belong to one process.
//   - The reliable QPs of fakeverbs talk over Unix sockets, and only to that library. If the two ends disagree on
//     QP number, PSN, MTU or address, or the peer is dead, a send fails once its retries would have run out.
//     A stopped process acknowledges nothing, where a card would. Such a QP may be as deep as a raw one, where
//     mlx5 allows a quarter of that.
//
// Only fakeverbs can refuse a post in mid chain. For a guest that has no compiler, each package's Library builds it ahead.
package emulation
