package main

import (
	"cmp"
	"runtime/debug"
)

// version is set by the linker in a packaged build.
var version string

func printVersion(out *console) {
	var fromModule string
	if info, ok := debug.ReadBuildInfo(); ok {
		fromModule = info.Main.Version
	}
	text := cmp.Or(version, fromModule, "(devel)")
	out.printf("udpreplay %s\n", text)
	out.printJSON(struct {
		Version string `json:"version"`
	}{text})
}
