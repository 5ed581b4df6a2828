package main

import (
	"cmp"
	"fmt"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A stamp names a commit: "TIME,HASH,DESCRIPTION", then ",dirty" if the tree differs from it.
var (
	// checkoutStamp is set by the Makefile, since go build stamps nothing under -buildvcs=false.
	checkoutStamp string
	// archiveStamp is filled in by git archive: see .gitattributes.
	archiveStamp = "$Format:%ct,%H,%(describe:tags,match=v[0-9]*)$"
)

func buildInfo() *debug.BuildInfo {
	info, _ := debug.ReadBuildInfo()
	return cmp.Or(info, new(debug.BuildInfo))
}

func version() string {
	return cmp.Or(versionOf(checkoutStamp), versionOf(archiveStamp), buildInfo().Main.Version, "(devel)")
}

// versionOf gives a commit the version that the go command gives it, so that
// all ways of building agree. It is empty if the text is not a stamp.
func versionOf(stamp string) string {
	fields := regexp.MustCompile(`^(\d+),([0-9a-f]{12})[0-9a-f]*,(.*?)(,dirty)?$`).FindStringSubmatch(stamp)
	if fields == nil {
		return ""
	}
	seconds, _ := strconv.ParseInt(fields[1], 10, 64)
	commit := time.Unix(seconds, 0).UTC().Format("20060102150405-") + fields[2]
	dirty := strings.Replace(fields[4], ",", "+", 1)
	tag := regexp.MustCompile(`^(v\d+\.\d+\.)(\d+)(-[\w.-]+?)??(-\d+-g[0-9a-f]+)?$`).FindStringSubmatch(fields[3])
	if tag == nil {
		return "v0.0.0-" + commit + dirty
	}
	switch minor, patch, prerelease, later := tag[1], tag[2], tag[3], tag[4] != ""; {
	case !later:
		return fields[3] + dirty
	case prerelease != "":
		return minor + patch + prerelease + ".0." + commit + dirty
	default:
		released, _ := strconv.Atoi(patch)
		return fmt.Sprintf("%s%d-0.%s%s", minor, released+1, commit, dirty)
	}
}

func printVersion(out *console) {
	verbs := !slices.ContainsFunc(buildInfo().Settings, func(s debug.BuildSetting) bool {
		return s.Key == "-tags" && slices.Contains(strings.Split(s.Value, ","), "noverbs")
	})
	line := "udpreplay " + version()
	if !verbs {
		line += " (without verbs)"
	}
	out.printf("%s\n", line)
	out.printJSON(versionSummary{version(), verbs})
}

type versionSummary struct {
	Version string `json:"version"`
	Verbs   bool   `json:"verbs"`
}
