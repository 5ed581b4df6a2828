// Package doccheck holds only tests, of README.md and the other Markdown pages.
// They check every relative link and every flag, and run each
// block that has a comment on the line before it:
//
//	<!-- run -->          every command must exit 0
//	<!-- run exit=3 -->   the block must end with that status
//	<!-- run verbs -->    eth2 has the emulated ConnectX card, and nothing may fall back
//	                      to sockets; without this word, libibverbs is missing
//	<!-- run rdma -->     the same, with a device that has reliable QPs and no raw ones
//	<!-- run prints -->   each line that shows output, but for "...", must be printed
//	<!-- pytest -->       pytest runs it; <!-- mpi --> needs mpirun. Each has a test of its own
//	<!-- foreign -->      not run or checked: it shows another program named udpreplay
//
// A page's blocks run in order, in bash, in a scratch folder that holds testdata/,
// capture.pcap (150 packets of 100 bytes, to 239.1.0.1:7148), spead.pcap (32
// heaps of four packets, to 239.9.0.1+3:7148), and the other captures and raw
// recordings that the pages speak of. Their network namespace has loopback
// and eth2 (192.0.2.1, MTU 9000), with a default route through 192.0.2.2. If a
// block has lines that start with "$ ", only those run. After a recv or serve
// that is started with &, the next line waits until it is ready. A background
// command's status counts; one that outlasts the block by two seconds is stopped.
// One whose stderr is redirected is left to the block.
package doccheck
