package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/base/units"
	"github.com/udpreplay/udpreplay/internal/rdma/rc"
	"github.com/udpreplay/udpreplay/internal/remote/stage"
)

type copyFlags struct {
	peerFlags
	sender stage.Sender
	mbps   float64
}

type copySummary struct {
	storedSummary
	SentBytes int64   `json:"sent_bytes"`
	Mbps      float64 `json:"mbps"`
	Failed    int     `json:"failed"`
	Backend   string  `json:"backend"`
}

func copyCommand() *command {
	return &command{
		name:     "copy",
		operands: "FILE... HOST:PATH",
		summary:  "Copy files to a host that runs serve, over RDMA or TCP.",
		examples: []string{
			"udpreplay copy --token-file token night.pcap sender1:",
			"udpreplay copy --token-file token --parents --resume *.pcap sender1:run7/",
		},
		define: func(flags *flagSet) action {
			f := new(copyFlags)
			group := flags.group("Copying")
			group.BoolVar(&f.sender.Force, "force", false, "replace files that exist")
			group.BoolVar(&f.sender.Resume, "resume", false, "continue an interrupted copy, after checking the part that has arrived")
			group.BoolVar(&f.sender.Parents, "parents", false, "create missing folders of PATH")
			group.BoolVar(&f.sender.RemoveSource, "remove-source", false, "delete each file once the server has verified and synced it")
			group.Var(mbpsValue(&f.mbps), "mbps", "send at most `RATE` Mb/s")
			f.defineClient(flags)
			return f.run
		},
	}
}

// splitTarget reads HOST:PATH as scp does: a slash before the colon makes it a local name.
func splitTarget(target string) (host, path string, ok bool) {
	separator := ":"
	if strings.HasPrefix(target, "[") {
		target, separator = target[1:], "]:"
	}
	host, path, ok = strings.Cut(target, separator)
	return host, path, ok && host != "" && !strings.Contains(host, "/")
}

// totalToCopy adds up the files' sizes, and refuses names that collide. A file that cannot be
// read is an error here only if none can be read. Otherwise it fails in its turn.
func totalToCopy(names []string) (total int64, err error) {
	seen := map[string]string{}
	for _, name := range names {
		size, sizeErr := stage.Size(name)
		if sizeErr != nil {
			err = cmp.Or(err, fmt.Errorf("%s: %w", name, sizeErr))
			continue
		}
		if other, ok := seen[filepath.Base(name)]; ok {
			return 0, usagef("%s and %s would get the same name on the server", other, name)
		}
		seen[filepath.Base(name)] = name
		total += size
	}
	if len(seen) == 0 {
		return 0, err
	}
	return total, nil
}

func (f *copyFlags) run(ctx context.Context, out *console, operands []string) error {
	if len(operands) < 2 {
		return usagef("name one or more files, and then HOST:PATH")
	}
	names, target := operands[:len(operands)-1], operands[len(operands)-1]
	host, path, ok := splitTarget(target)
	if !ok {
		return usagef("%s is not HOST:PATH, such as sender1:captures/ or [::1]:a.pcap", target)
	}
	if strings.Contains(host, "@") {
		return usagef("%s names a user, but files belong to whoever runs serve: give only the host", target)
	}
	if f.mbps > 0 && f.mbps < 0.001 {
		return usagef("--mbps must be 0.001 or more")
	}
	total, err := totalToCopy(names)
	if err != nil {
		return err
	}
	token, err := f.token()
	if err != nil {
		return err
	}
	conn, err := stage.Dial(ctx, f.address(host), f.options(token))
	if err != nil {
		return err
	}
	defer conn.Close()
	out.noticef("copying %s", carrierOf(conn))

	f.sender.Path, f.sender.Folder, f.sender.BytesPerSecond = path, len(names) > 1, f.mbps*1e6/8
	f.sender.Mismatch = func(name string, kept, held int64) {
		out.warnf("%s: the %s on the server differ from it, so the copy goes on from byte %d", name, units.Size(held), kept)
	}
	started := time.Now()
	stopProgress := out.showProgress(func() string { return f.progress(total, time.Since(started)) })
	summary, err := f.copyAll(ctx, out, conn, host, names)
	stopProgress()

	summary.Type, summary.Backend = "summary", peerModeOf(conn)
	summary.Seconds, summary.SentBytes = time.Since(started).Seconds(), f.sender.Sent.Load()
	summary.Mbps = float64(summary.SentBytes) * 8 / 1e6 / summary.Seconds
	out.printf("copied %s, %s; sent %s in %.2f s, at %s\n", units.Count(summary.Files, "file"), units.Size(summary.Bytes),
		units.Size(summary.SentBytes), summary.Seconds, units.Rate(summary.Mbps*1e6, "b/s"))
	out.printJSON(summary)
	return err
}

// copyAll goes on after a file has failed, as long as the connection lasts.
func (f *copyFlags) copyAll(
	ctx context.Context, out *console, conn *rc.Conn, host string, names []string,
) (summary copySummary, err error) {
	for i, name := range names {
		file, err := f.sender.Send(ctx, conn, name)
		if file.Path != "" {
			summary.Files++
			summary.Bytes += file.Size
			out.printf("%s -> %s:%s\n", escape(name), host, escape(file.Path))
			out.printJSON(newStoredLine(file, name, f.address(host)))
		}
		switch {
		case err == nil:
		case !errors.As(err, new(stage.FileError)):
			summary.Failed += len(names) - i
			return summary, fmt.Errorf("%s: %w (--resume continues the copy)", name, err)
		case len(names) == 1:
			summary.Failed++
			return summary, fmt.Errorf("%s: %w", name, err)
		default:
			summary.Failed++
			out.warnf("%s: %v", name, err)
		}
	}
	if summary.Failed > 0 {
		return summary, fmt.Errorf("%d of %d files failed", summary.Failed, len(names))
	}
	return summary, nil
}

func (f *copyFlags) progress(total int64, elapsed time.Duration) string {
	sent := f.sender.Sent.Load()
	done, rate := sent+f.sender.Matched.Load(), float64(sent)/elapsed.Seconds()
	switch {
	case done >= total:
		return fmt.Sprintf("%s of %s, waiting for the server to sync", units.Size(done), units.Size(total))
	case sent == 0:
		return fmt.Sprintf("%s of %s found on the server", units.Size(done), units.Size(total))
	}
	left := time.Duration(float64(total-done)/rate) * time.Second
	return fmt.Sprintf("%s of %s (%d%%), %s, %v left", units.Size(done), units.Size(total), 100*done/total, units.Rate(8*rate, "b/s"), left)
}
