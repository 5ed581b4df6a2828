package stage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// A place is where a file is to go. All work there is done on single names in
// an open folder, without following links, so none of it can leave the root.
type place struct {
	folder *os.File
	name   string
	path   string // from the root
}

// locate reads an offer's path as scp would.
func locate(root *os.Root, offer message) (*place, error) {
	given, name := offer.names()
	target := path.Clean(given)
	if path.IsAbs(target) || target == ".." || strings.HasPrefix(target, "../") {
		return nil, fmt.Errorf("%s is outside the server's root (give a path relative to it)", given)
	}
	info, err := root.Stat(target)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("look up %s: %w", target, cause(err))
	}
	_, last := path.Split(given)
	if offer.flags&flagFolder != 0 || last == "" || last == "." || last == ".." || err == nil && info.IsDir() {
		target = path.Join(target, name)
	}
	if isPartialName(path.Base(target)) {
		return nil, fmt.Errorf("%s is named like a partial file (choose another name)", target)
	}
	if offer.flags&flagParents != 0 {
		if err := makeFolder(root, path.Dir(target)); err != nil {
			return nil, fmt.Errorf("make the folder %s: %w", path.Dir(target), cause(err))
		}
	}
	folder, err := openFolder(root, path.Dir(target))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no folder %s (--parents makes it)", path.Dir(target))
	}
	if err != nil {
		return nil, fmt.Errorf("open the folder %s: %w", path.Dir(target), cause(err))
	}
	return &place{folder, path.Base(target), target}, nil
}

func openFolder(root *os.Root, name string) (*os.File, error) {
	return root.OpenFile(name, os.O_RDONLY|unix.O_DIRECTORY, 0)
}

// makeFolder syncs each folder above, or a crash could take a confirmed file with them.
func makeFolder(root *os.Root, name string) error {
	if err := root.MkdirAll(name, 0o777); err != nil {
		return err
	}
	for name != "." {
		name = path.Dir(name)
		folder, err := openFolder(root, name)
		if err != nil {
			return err
		}
		if err := errors.Join(syncFolder(folder), folder.Close()); err != nil {
			return err
		}
	}
	return nil
}

func syncFolder(folder *os.File) error {
	if err := folder.Sync(); !errors.Is(err, unix.EINVAL) { // some network file systems have no need, and say this
		return err
	}
	return nil
}

func (p *place) fd() int { return int(p.folder.Fd()) }

func (p *place) stat(name string) (stat unix.Stat_t, err error) {
	err = unix.Fstatat(p.fd(), name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	return stat, err
}

// checkVacant fails early where rename would fail at the end.
func (p *place) checkVacant(force bool) error {
	switch stat, err := p.stat(p.name); {
	case errors.Is(err, unix.ENOENT):
		return nil
	case err != nil:
		return fmt.Errorf("look up %s: %w", p.path, err)
	case stat.Mode&unix.S_IFMT == unix.S_IFDIR:
		return fmt.Errorf("%s is a folder", p.path)
	case !force:
		return p.taken()
	}
	return nil
}

// openPresent returns nil unless a readable file of that size has the final name.
func (p *place) openPresent(size int64) *os.File {
	if stat, err := p.stat(p.name); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Size != size {
		return nil
	}
	fd, err := unix.Openat(p.fd(), p.name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	return os.NewFile(uintptr(fd), p.name)
}

func (p *place) taken() error { return fmt.Errorf("%s exists (--force replaces it)", p.path) }

// rename gives a file the final name, durably.
func (p *place) rename(from string, force bool) (err error) {
	if force {
		err = unix.Renameat(p.fd(), from, p.fd(), p.name)
	} else {
		err = unix.Renameat2(p.fd(), from, p.fd(), p.name, unix.RENAME_NOREPLACE)
		if errors.Is(err, unix.EINVAL) { // NFS lacks the flag; a link does not replace either
			if err = unix.Linkat(p.fd(), from, p.fd(), p.name, 0); err == nil {
				err = unix.Unlinkat(p.fd(), from, 0)
			}
		}
	}
	if errors.Is(err, unix.EEXIST) {
		return p.taken()
	}
	if err == nil {
		err = syncFolder(p.folder)
	}
	if err != nil {
		return fmt.Errorf("rename to %s: %w", p.path, cause(err))
	}
	return nil
}

// cause drops the operation and path from an error, for callers that name their own.
func cause(err error) error {
	for failed := new(fs.PathError); errors.As(err, &failed); {
		err = failed.Err
	}
	return err
}
