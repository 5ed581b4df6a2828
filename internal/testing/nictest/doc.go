// Package nictest holds the tests that need real network drivers, or a kernel to reconfigure.
// They run together in one QEMU guest, with `make test-drivers`.
//
// Each card's cable leads nowhere, and QEMU dumps what it carries. The tests judge
// by that dump, and never by time: the emulator's speed means nothing.
package nictest
