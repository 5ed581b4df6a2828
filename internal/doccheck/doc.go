// Package doccheck holds only tests, of README.md and the other Markdown pages.
// They check every relative link and every flag in a code block, and run each
// block that has a comment on the line before it:
//
//	<!-- run -->          every command must exit 0
//	<!-- run exit=3 -->   the block must end with that status
//	<!-- run verbs -->    eth2 has the emulated RDMA card; else libibverbs is missing
//	<!-- foreign -->      not run or checked: it shows another program named udpreplay
//
// A page's blocks run in order, in bash, in a scratch folder that holds testdata/
// and capture.pcap, a copy of the sample. Their network namespace has loopback
// and eth2 (192.0.2.1, MTU 9000), with a default route through 192.0.2.2. If a
// block has lines that start with "$ ", only those run. After a recv or serve
// that is started with &, the next line waits until it is ready. A background
// command's status counts; one that outlasts the block by two seconds is stopped.
package doccheck
