// Package rxetest holds the tests that need what a host rarely has: a soft-RoCE
// (rxe) device, or VLAN interfaces. They run together in one QEMU guest, with
// the real libibverbs and kernel driver.
//
// With UDPREPLAY_TEST_RXE set to the name of one of the host's rxe devices, they
// run on the host and use that device instead.
package rxetest
