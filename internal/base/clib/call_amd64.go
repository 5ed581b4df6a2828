//go:build !noverbs && !go1.27

package clib

// call goes straight to the thread's C stack, as the runtime does for its own
// calls into libc. That takes a fifth of the time of a call through purego, which
// copies 30 arguments and tells Go's scheduler. It relies on the runtime's
// asmcgocall, so a newer Go uses purego until the tag above is raised.
//
//go:noescape
func call(args *Args)
