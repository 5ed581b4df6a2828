package pcap_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/testing/capgen"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
	"github.com/udpreplay/udpreplay/pcap"
)

// folderOf writes the files into a new folder, and returns that and their paths as a shell sorts them.
func folderOf(t *testing.T, files map[string][]byte) (folder string, paths []string) {
	folder = t.TempDir()
	for name, content := range files {
		paths = append(paths, filepath.Join(folder, name))
		testenv.Must(t, os.WriteFile(filepath.Join(folder, name), content, 0o644))
	}
	slices.Sort(paths)
	return folder, paths
}

func TestRotationsPlayInTimeOrder(t *testing.T) {
	want := capgen.Numbered(24, 20)
	for scheme, name := range map[string]func(int) string{
		"-C":      func(i int) string { return fmt.Sprintf("c.pcap%.0d", i) },
		"-C -z":   func(i int) string { return fmt.Sprintf("c.pcap%.0d%s", i, map[bool]string{true: ".gz"}[i < 11]) },
		"-C -W":   func(i int) string { return fmt.Sprintf("c.pcap%02d", (i+5)%12) },
		"dumpcap": func(i int) string { return fmt.Sprintf("c_%05d_202601010000%02d.pcapng", (99995+i)%100000, i) },
	} {
		t.Run(scheme, func(t *testing.T) {
			files := map[string][]byte{}
			for i := range 12 {
				files[name(i)] = plain(want[2*i : 2*i+2])
			}
			_, paths := folderOf(t, files)
			got := collect(t.Context(), open(t, pcap.Options{}, paths...))
			got.expect(t, want, nil)
			got.expectNotices(t, "12 files are named as one rotation")
		})
	}
}

func TestRotationWithEqualTimesGoesByNumber(t *testing.T) {
	want := atStart(capgen.Numbered(3, 20))
	_, paths := folderOf(t, map[string][]byte{"c": plain(want[:1]), "c2": plain(want[1:2]), "c10": plain(want[2:]), "c11": nil})
	collect(t.Context(), open(t, pcap.Options{}, paths...)).expect(t, want, nil, "c11 is empty")
}

func TestOtherFilesKeepTheirOrder(t *testing.T) {
	d := capgen.Numbered(4, 20)
	_, paths := folderOf(t, map[string][]byte{"run1.pcap": plain(d[2:]), "run2.pcap": plain(d[:2]), "x1": plain(d[:1]),
		"x2": plain(d[1:2])})
	collect(t.Context(), open(t, pcap.Options{}, paths[:2]...)).expect(t, slices.Concat(d[2:], d[:2]), nil, "run2.pcap begins 3ms before")
	collect(t.Context(), open(t, pcap.Options{}, paths[2], paths[3], paths[2])).expect(t, slices.Concat(d[:2], d[:1]), nil, "--merge")
}

func TestFolder(t *testing.T) {
	want := capgen.Numbered(6, 20)
	folder, _ := folderOf(t, map[string][]byte{
		"z": plain(want[:2]), "-": capgen.Compressions[1].Bytes(t, pcapng(want[2:4])), "a.pcap": plain(want[4:]),
		"README": []byte("what these captures are"), "empty": nil, "more.zip": []byte("PK\x03\x04"),
	})
	testenv.Must(t, os.Mkdir(folder+"/within", 0o755))
	collect(t.Context(), open(t, pcap.Options{}, folder)).expectError(t, "more.zip: it is a zip archive", "--salvage")
	capture := open(t, pcap.Options{Salvage: true}, folder)
	for range 2 {
		got := collect(t.Context(), capture)
		got.expect(t, want, nil, "more.zip is left out: it is a zip archive")
		got.expectNotices(t, "holds 3 captures, taken in time order, and 2 other files, such as README")
		testenv.Must(t, os.WriteFile(folder+"/later", plain(want), 0o644))
	}
	folder, _ = folderOf(t, map[string][]byte{"README": []byte("what these captures are")})
	collect(t.Context(), open(t, pcap.Options{}, folder)).expectError(t, "no captures in it")
}

func TestNoCaptureOfAFolderIsLeftOutUnasked(t *testing.T) {
	want := capgen.Numbered(2, 20)
	folder, _ := folderOf(t, map[string][]byte{"a.pcap": plain(want), "._a.pcap": make([]byte, 99), "a.pcap.md5": []byte("5d41402a")})
	testenv.Must(t, os.Symlink("nowhere", folder+"/notes"))
	collect(t.Context(), open(t, pcap.Options{}, folder)).expect(t, want, nil)
	for cause, write := range map[string]func(path string) error{
		"it is not a capture": func(path string) error { return os.WriteFile(path, make([]byte, 4096), 0o644) },
		"it is a web page":    func(path string) error { return os.WriteFile(path, []byte("<html>"), 0o644) },
		"no such file":        func(path string) error { return os.Symlink("nowhere", path) },
	} {
		testenv.Must(t, write(folder+"/b.pcap2"))
		collect(t.Context(), open(t, pcap.Options{}, folder)).expectError(t, "b.pcap2: "+cause, "--salvage")
		collect(t.Context(), open(t, pcap.Options{Salvage: true}, folder)).expect(t, want, nil, "b.pcap2 is left out: "+cause)
		testenv.Must(t, os.Remove(folder+"/b.pcap2"))
	}
}

func TestAFolderOfTapsIsInterleaved(t *testing.T) {
	want := capgen.Numbered(400, 20)
	files := map[string][]pcap.Datagram{}
	for i, d := range want { // two taps rotate at different times, and one of them starts late
		name := fmt.Sprint("a", i/70)
		if i > 100 && i%3 == 0 {
			name = fmt.Sprint("b", i/110)
		}
		files[name] = append(files[name], d)
	}
	contents := map[string][]byte{}
	for name, datagrams := range files {
		contents[name] = plain(datagrams)
	}
	folder, _ := folderOf(t, contents)
	got := collect(t.Context(), open(t, pcap.Options{}, folder))
	got.expect(t, want, nil)
	got.expectNotices(t, "taken in time order", "interleaved")
}

func TestMerge(t *testing.T) {
	want := capgen.Numbered(3000, 500)
	var taps [3][]pcap.Datagram
	for i, d := range want {
		taps[i%7%3] = append(taps[i%7%3], d)
	}
	_, paths := folderOf(t, map[string][]byte{
		"a": plain(taps[2]), "b": capgen.Compressions[0].Bytes(t, pcapng(taps[1][400:])), "c": append(plain(taps[1][:400]), 1), "d": nil,
	})
	merge := pcap.Options{Merge: true}
	got := collect(t.Context(), open(t, merge, append(paths, pipeOf(t, plain(taps[0])))...))
	got.expect(t, want, counts{"cut_off": 1}, "d is empty", "c is cut off")
	if got.Files[0].Records != uint64(len(taps[2])) || got.Files[1].Compression != "gzip" {
		t.Errorf("the files are %+v", got.Files)
	}
	readWith(t, pcap.Options{Merge: true, Limit: 5}, plain(taps[1]), plain(taps[0]), plain(taps[2])).expect(t, want[:5], nil)
	readWith(t, pcap.Options{Merge: true, Dedup: true}, plain(want), plain(want)).expect(t, want, counts{"duplicates": 3000})
	readWith(t, merge, plain(want), []byte("some text")).expectError(t, "not a capture")
}

func TestMergeOpensOnlyTheFilesOfTheMoment(t *testing.T) {
	want := capgen.Numbered(1100, 8)
	inTurn, atOnce := map[string][]byte{}, map[string][]byte{}
	for i := range want {
		inTurn[fmt.Sprint(i)], atOnce[fmt.Sprint(i)] = plain(want[i:i+1]), plain(want[:2])
	}
	folder, _ := folderOf(t, inTurn)
	collect(t.Context(), open(t, pcap.Options{Merge: true}, folder)).expect(t, want, nil)
	folder, _ = folderOf(t, atOnce)
	collect(t.Context(), open(t, pcap.Options{Merge: true}, folder)).expectError(t, "more than 1024 files")
}

func TestFromAndUntil(t *testing.T) {
	d := capgen.Numbered(2000, 20) // from 22:13:20 UTC
	for i := range d {
		d[i].Time = capgen.Start.Add(time.Duration(i) * 10 * time.Second)
	}
	timeOfDay := func(text string) pcap.TimeBound {
		at, err := time.Parse("15:04:05Z07:00", text)
		testenv.Must(t, err)
		return pcap.TimeBound{Time: at}
	}
	for _, test := range []struct {
		from, until pcap.TimeBound
		first, end  int
	}{
		{pcap.TimeBound{Offset: 30 * time.Second}, pcap.TimeBound{Offset: 15000 * time.Second}, 3, 1500},
		{pcap.TimeBound{Time: d[7].Time.Add(1)}, pcap.TimeBound{Time: d[9].Time.Add(1)}, 8, 10},
		{timeOfDay("23:59:50Z"), timeOfDay("00:00:10Z"), 639, 641},
		{timeOfDay("00:13:30+02:00"), timeOfDay("22:13:50Z"), 1, 3},
	} {
		readWith(t, pcap.Options{From: test.from, Until: test.until}, plain(d[:900]), plain(d[900:])).
			expect(t, d[test.first:test.end], counts{"before_from": uint64(test.first), "after_until": uint64(len(d) - test.end)})
	}
	// What is broken outside the time is no loss.
	broken := fragment(capgen.Numbered(1, 121)[0], 1)
	readWith(t, pcap.Options{From: pcap.TimeBound{Offset: 1}}, packets(broken.a), plain(d[1:3])).expect(t, d[1:3], counts{"before_from": 1})
}

func TestTimeOfDayInALongCapture(t *testing.T) {
	d := capgen.Numbered(23, 8)
	for i := range d {
		d[i].Time = time.Date(2026, 3, 1, 8+i, 0, 0, 0, time.UTC)
	}
	at := func(hour int) pcap.TimeBound {
		return pcap.TimeBound{Time: time.Date(0, 1, 1, hour, 30, 0, 0, time.UTC)}
	}
	readWith(t, pcap.Options{From: at(21), Until: at(5)}, plain(d)).expect(t, d[14:22], counts{"before_from": 14, "after_until": 1})
	readWith(t, pcap.Options{From: at(7), Until: at(9)}, plain(d)).expect(t, d[:2], counts{"after_until": 21})
	readWith(t, pcap.Options{From: pcap.TimeBound{Offset: 3 * time.Hour}, Until: at(9)}, plain(d)).
		expect(t, nil, counts{"before_from": 3, "after_until": 20})
}
