package stage

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/udpreplay/udpreplay/internal/rdma/rc"
)

// A File is one that has been verified, synced and named.
type File struct {
	Path    string // from the server's root
	Size    int64
	Resumed int64  // bytes that were already there
	Digest  []byte // XXH3-128
	Elapsed time.Duration
}

// A FileError ends one file's copy, and leaves the connection usable.
type FileError struct{ error }

func (e FileError) Unwrap() error { return e.error }

func fileError(err error) error {
	if err == nil {
		return nil
	}
	return FileError{err}
}

// A Receiver stores the files of one client.
type Receiver struct {
	Root     *os.Root
	Patience time.Duration // for each message of the client
	// Stored hears of each file before the client does, and Failed of each that failed.
	Stored func(File)
	Failed func(error)
}

// Serve returns nil when the client leaves between two files.
func (r Receiver) Serve(conn *rc.Conn) error {
	skipping := false // what the client sent before it heard of a failure
	for {
		m, err := receive(conn, r.deadline())
		switch {
		case errors.Is(err, rc.ErrPeerGone):
			return nil
		case err != nil:
			return err
		case m.kind != kindOffer && skipping:
			continue
		case m.kind != kindOffer:
			return m.outOfTurn()
		}
		file, err := r.store(conn, m)
		verdict := message{kind: kindStored, number: file.Size, payload: []byte(file.Path)}
		skipping = errors.As(err, new(FileError))
		switch {
		case skipping:
			r.Failed(err)
			verdict = message{kind: kindFailed, payload: []byte(err.Error())}
		case err != nil:
			return fmt.Errorf("receive %s: %w", file.Path, err)
		default:
			r.Stored(file)
		}
		if err := send(conn, r.deadline(), verdict); err != nil {
			return err
		}
	}
}

func (r Receiver) deadline() time.Time { return time.Now().Add(r.Patience) }

// An incoming is one file on its way in.
type incoming struct {
	Receiver
	conn    *rc.Conn
	part    *partial
	size    int64
	written prefix
}

func (r Receiver) store(conn *rc.Conn, offer message) (File, error) {
	started, force := time.Now(), offer.flags&flagForce != 0
	at, err := locate(r.Root, offer)
	if err != nil {
		return File{}, fileError(err)
	}
	part, err := openPartial(at, offer.perm)
	if err != nil {
		return File{}, fileError(err)
	}
	defer part.close()
	in := incoming{Receiver: r, conn: conn, part: part, size: offer.number}
	file := File{Path: at.path, Size: in.size}
	if offer.flags&flagKeep != 0 {
		if present := at.openPresent(in.size); present != nil {
			defer present.Close()
			err := in.confirm(present)
			file.Resumed, file.Digest, file.Elapsed = in.size, in.written.digest(), time.Since(started)
			return file, err
		}
	}
	if err := part.checkVacant(force); err != nil {
		return File{}, fileError(err)
	}
	held, err := part.makeRoom(offer.number)
	if err != nil {
		return File{}, fileError(err)
	}
	if offer.flags&flagResume == 0 {
		held = 0
	}
	if err := in.agreeOnStart(held); err != nil {
		return file, err
	}
	file.Resumed = in.written.size
	if err := in.receiveData(); err != nil {
		return file, err
	}
	err = part.commit(force)
	file.Digest, file.Elapsed = in.written.digest(), time.Since(started)
	return file, fileError(err)
}

func (in *incoming) next() (message, error) {
	m, err := receive(in.conn, in.deadline())
	if err == nil && m.kind == kindCancel {
		err = fileError(fmt.Errorf("the client gave up %s", in.part.path))
	}
	return m, err
}

// confirm compares a file that has the final name with the client's. No digest of
// it is sent, since from those a client could work out what it holds.
func (in *incoming) confirm(present *os.File) error {
	if err := send(in.conn, in.deadline(), message{kind: kindPresent}); err != nil {
		return err
	}
	for {
		switch m, err := in.next(); {
		case err != nil:
			return err
		case in.mayCheck(m, in.size):
			if err := in.written.extend(present, m.number); err != nil {
				return fileError(in.part.explain("read", err))
			}
		case !in.finishes(m):
			return m.outOfTurn()
		case !bytes.Equal(m.payload, in.written.digest()):
			return fileError(in.part.taken())
		default:
			return fileError(in.part.explain("sync", errors.Join(present.Sync(), syncFolder(in.part.folder))))
		}
	}
}

func (in *incoming) mayCheck(m message, held int64) bool {
	return m.kind == kindCheck && m.number > in.written.size && m.number <= min(held, in.written.size+pieceSize)
}

func (in *incoming) finishes(m message) bool {
	return m.kind == kindFinish && m.number == in.size && in.written.size == in.size
}

// agreeOnStart lets the client compare the held bytes piece by piece, and cuts
// the partial file back to what matched.
func (in *incoming) agreeOnStart(held int64) error {
	reply := message{kind: kindAccept, number: held}
	var previous prefix // before the last piece, which may not have matched
	for {
		if err := send(in.conn, in.deadline(), reply); err != nil {
			return err
		}
		switch m, err := in.next(); {
		case err != nil:
			return err
		case in.mayCheck(m, held):
			previous = in.written
			if err := in.written.extend(in.part.file, m.number); err != nil {
				return fileError(in.part.explain("read the partial file of", err))
			}
			reply = message{kind: kindDigest, number: m.number, payload: in.written.digest()}
		case m.kind == kindStart && (m.number == in.written.size || m.number == previous.size):
			if m.number < in.written.size {
				in.written = previous
			}
			return fileError(in.part.truncate(m.number))
		default:
			return m.outOfTurn()
		}
	}
}

func (in *incoming) receiveData() error {
	for {
		switch m, err := in.next(); {
		case err != nil:
			return err
		case m.kind == kindData && m.number == in.written.size && int64(len(m.payload)) <= in.size-m.number:
			in.written.add(m.payload)
			if err := in.part.write(m.payload, m.number); err != nil {
				return fileError(err)
			}
		case !in.finishes(m):
			return m.outOfTurn()
		case !bytes.Equal(m.payload, in.written.digest()):
			return fileError(errors.Join(fmt.Errorf("the checksums of %s differ (copy it again)", in.part.path), in.part.truncate(0)))
		default:
			return nil
		}
	}
}
