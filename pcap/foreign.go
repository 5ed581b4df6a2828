package pcap

import (
	"bytes"
	"errors"
)

var (
	errNoCapture = errors.New("it is not a capture: want pcap, pcapng, ERF or snoop, " +
		"plain or compressed with gzip, zstd, xz, lz4 or bzip2; for frames laid end to end, give --split their size, or file=DESCRIPTION")
	errEmpty = errors.New("it is empty, so it is not a capture")
)

// A foreignFormat is one that is known by its first bytes, and is not read.
type foreignFormat struct {
	name, cure     string
	mayHoldPackets bool
}

func (f *foreignFormat) Error() string { return "it is " + f.name + "; " + f.cure }

func convertible(name string) *foreignFormat {
	return &foreignFormat{name, "convert it with `editcap -F pcapng FILE OUT.pcapng`", true}
}

func packed(name, command string) *foreignFormat {
	return &foreignFormat{name, "unpack it with `" + command + "`", true}
}

var webPage = &foreignFormat{"a web page", "download the capture itself", false}

var foreignFormats = []struct {
	offset int
	magic  string
	format *foreignFormat
}{
	{0, "PK\x03\x04", packed("a zip archive", "unzip FILE")},
	{0, "7z\xbc\xaf\x27\x1c", packed("a 7z archive", "7z x FILE")},
	{0, "Rar!\x1a\x07", packed("a RAR archive", "unrar x FILE")},
	{0, "\x1f\x9d", packed("compressed with compress", "gzip -d FILE")},
	{0, "LZIP", packed("compressed with lzip", "lzip -d FILE")},
	{0, "GMBU", convertible("a Microsoft NetMon capture")},
	{0, "RTSS", convertible("a Microsoft NetMon capture")},
	{0, "XCP\x00", convertible("a NetXray or Sniffer capture")},
	{0, "TRSNIFF data", convertible("a Sniffer capture")},
	{0, "\x7fver", convertible("an OmniPeek capture")},
	{0, "ObserverPktBuffer", convertible("an Observer capture")},
	{0, "iptrace ", convertible("an AIX iptrace capture")},
	{0, "version https://git-lfs", &foreignFormat{"a Git LFS pointer", "fetch the capture with `git lfs pull`", true}},
	{0, "<!DOCTYPE html", webPage},
	{0, "<!doctype html", webPage},
	{0, "<html", webPage},
	{257, "ustar", packed("a tar archive", "tar -xf FILE")},
}

// findForeignFormat returns nil if the file is of none of them.
func (r *fileReader) findForeignFormat() *foreignFormat {
	for _, known := range foreignFormats {
		if r.need(known.offset+len(known.magic)) && bytes.HasPrefix(r.rest[known.offset:], []byte(known.magic)) {
			return known.format
		}
	}
	return nil
}
