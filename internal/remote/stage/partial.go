package stage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

const (
	partialSuffix = ".udpreplay-part1" // ends in the format's version
	longestName   = 255                // bytes, as NAME_MAX

	// writebackStep is how much is written between two nudges to the disk, so that
	// it works during the copy and leaves little for the final sync.
	writebackStep = 8 << 20

	// lockPatience lets the server notice that a killed copy has gone, when the
	// next one comes right after it.
	lockPatience = time.Second
	lockPause    = 20 * time.Millisecond
)

// partialName is hidden, so that patterns such as *.pcap do not match it.
func partialName(name string) string {
	if len(name)+len(partialSuffix) >= longestName {
		name = fmt.Sprintf("%x", xxh3.HashString128(name).Bytes())
	}
	return "." + name + partialSuffix
}

func isPartialName(name string) bool {
	return strings.HasPrefix(name, ".") && strings.HasSuffix(name, partialSuffix)
}

// A partial holds the start of a file that is being copied, and the lock that
// keeps other copies away from its place.
type partial struct {
	*place
	file    *os.File
	renamed bool
	// mode is what a new file would have been made with. It is 0 unless this one is older.
	mode uint32

	nudges    chan struct{}
	nudgedAt  int64
	writeback chan struct{} // closed when its goroutine has ended
}

// openPartial opens or makes the partial file, and locks it. It takes over at.
func openPartial(at *place, perm fs.FileMode) (*partial, error) {
	for deadline := time.Now().Add(lockPatience); ; time.Sleep(lockPause) {
		_, absent := at.stat(partialName(at.name))
		file, err := lockPartial(at, perm)
		if err == nil {
			p := &partial{place: at, file: file, nudges: make(chan struct{}, 1), writeback: make(chan struct{})}
			if absent == nil {
				p.mode = uint32(perm|0o600) &^ umask()
			}
			go p.writeBack()
			return p, nil
		}
		if errors.Is(err, unix.EWOULDBLOCK) && time.Now().Before(deadline) {
			continue
		}
		_ = at.folder.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, fmt.Errorf("another copy is writing %s (wait for it to end)", at.path)
		}
		return nil, fmt.Errorf("open the partial file of %s: %w", at.path, err)
	}
}

// umask is the process's own. Where that cannot be read, it keeps files private.
func umask() (mask uint32) {
	status, _ := os.ReadFile("/proc/self/status") // the system call can only read it by changing it
	_, text, _ := strings.Cut(string(status), "\nUmask:")
	if _, err := fmt.Sscanf(text, "%o", &mask); err != nil {
		return 0o077
	}
	return mask
}

// lockPartial gives EWOULDBLOCK where another try may succeed.
func lockPartial(at *place, perm fs.FileMode) (*os.File, error) {
	name, mode := partialName(at.name), uint32(perm|0o600)
	fd, err := unix.Openat(at.fd(), name, unix.O_RDWR|unix.O_CREAT|unix.O_NOFOLLOW|unix.O_CLOEXEC, mode)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), name)
	var opened unix.Stat_t
	if err = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); err == nil {
		err = unix.Fstat(fd, &opened)
	}
	switch named, lookupErr := at.stat(name); {
	case err != nil:
	case lookupErr != nil || named.Ino != opened.Ino: // the last holder of the lock renamed or removed it
		err = unix.EWOULDBLOCK
	case opened.Mode&unix.S_IFMT != unix.S_IFREG:
		err = errors.New("not a regular file")
	case opened.Nlink > 1: // writing would change a file elsewhere, so start anew
		if err = unix.Unlinkat(at.fd(), name, 0); err == nil {
			err = unix.EWOULDBLOCK
		}
	default:
		// An earlier copy's file must not open a private one to others.
		if held := opened.Mode & 0o777; held&^mode != 0 {
			_ = unix.Fchmod(fd, held&mode) // some file systems have fixed modes
		}
		return file, nil
	}
	_ = file.Close()
	return nil, err
}

// makeRoom checks that the partial file can grow to size, and returns what it holds.
func (p *partial) makeRoom(size int64) (held int64, err error) {
	var file unix.Stat_t
	var disk unix.Statfs_t
	if err := errors.Join(unix.Fstat(int(p.file.Fd()), &file), unix.Fstatfs(p.fd(), &disk)); err != nil {
		return 0, fmt.Errorf("find the free space for %s: %w", p.path, err)
	}
	// A file system without a size reports no blocks at all.
	if free := int64(disk.Bavail) * disk.Frsize; disk.Blocks > 0 && size-file.Size > free {
		return 0, fmt.Errorf("no space for %s: it needs %s, and %s are free", p.path, units.Size(size-file.Size), units.Size(free))
	}
	return min(file.Size, size), nil
}

func (p *partial) truncate(size int64) error {
	p.nudgedAt = size
	// On ext4, cutting even an empty file to nothing makes its close flush it.
	if info, err := p.file.Stat(); err == nil && info.Size() == size {
		return nil
	}
	return p.explain("truncate", p.file.Truncate(size))
}

func (p *partial) write(data []byte, offset int64) error {
	if _, err := p.file.WriteAt(data, offset); err != nil {
		return p.explain("write", err)
	}
	if offset-p.nudgedAt >= writebackStep {
		p.nudgedAt = offset
		select {
		case p.nudges <- struct{}{}:
		default: // the disk is still busy with the last
		}
	}
	return nil
}

// writeBack has its own goroutine, since starting writes blocks while the disk's
// queue is full. It only starts them, which leaves any error for the final sync.
func (p *partial) writeBack() {
	defer close(p.writeback)
	var done int64
	for range p.nudges {
		var stat unix.Stat_t
		if unix.Fstat(int(p.file.Fd()), &stat) != nil {
			continue
		}
		// The last pages are left, since they are about to be written again.
		if end := stat.Size &^ (writebackStep - 1); end > done {
			_ = unix.SyncFileRange(int(p.file.Fd()), done, end-done, unix.SYNC_FILE_RANGE_WRITE)
			done = end
		}
	}
}

// commit syncs the file, and only then gives it its name.
func (p *partial) commit(force bool) error {
	if p.mode != 0 { // not sooner, since it may have held a more private file
		_ = unix.Fchmod(int(p.file.Fd()), p.mode) // some file systems have fixed modes
	}
	if err := p.file.Sync(); err != nil {
		// The cache may now hold bytes that the disk lacks, which a resume would trust.
		return errors.Join(p.explain("sync", err), p.truncate(0))
	}
	err := p.rename(p.file.Name(), force)
	p.renamed = err == nil
	return err
}

// close keeps what a later copy can resume from.
func (p *partial) close() {
	close(p.nudges)
	<-p.writeback
	if info, err := p.file.Stat(); err == nil && info.Size() == 0 && !p.renamed {
		_ = unix.Unlinkat(p.fd(), p.file.Name(), 0)
	}
	_ = p.file.Close() // a file that matters has been synced
	_ = p.folder.Close()
}

func (p *partial) explain(step string, err error) error {
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return fmt.Errorf("%s %s: %w (make room, then use --resume)", step, p.path, cause(err))
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", step, p.path, cause(err))
	}
	return nil
}
