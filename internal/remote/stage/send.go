package stage

import (
	"bytes"
	"context"
	"errors"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/udpreplay/udpreplay/internal/rdma/rc"
)

const (
	// chunksInFlight keeps the buffers of either end under the usual memlock limit of 8 MiB.
	chunksInFlight = 12
	// cappedChunksPerSecond makes chunks small under a low cap, so that the flow is even.
	cappedChunksPerSecond = 50
)

// The client waits without limit, since a sync can take minutes. The connection
// itself notices a server that has died.
var noDeadline time.Time

// Dial connects to a server, for a Sender.
func Dial(ctx context.Context, address string, options rc.Options) (*rc.Conn, error) {
	options.Largest, options.Depth = headerSize+chunkSize, chunksInFlight
	return rc.Dial(ctx, address, rc.Copy, LargestReply, options)
}

// A Sender copies files to one server.
type Sender struct {
	Path   string // from the server's root
	Folder bool   // Path is a folder, even without a trailing slash

	Force, Resume, Parents, RemoveSource bool
	BytesPerSecond                       float64 // 0 for no cap
	// Mismatch, if set, hears that only the first kept of the held bytes are resumed from.
	Mismatch func(name string, kept, held int64)

	// Sent and Matched count the bytes of all files as they go out, or are found
	// to be there already. Any goroutine may read them.
	Sent, Matched atomic.Int64

	limiter *rate.Limiter
}

// An outgoing is one file on its way out.
type outgoing struct {
	*Sender
	conn *rc.Conn
	src  source
	read prefix
}

// Send copies one file. After a [FileError] the next can follow. The File has a
// Path if the server stored it, even if the source could then not be removed.
func (s *Sender) Send(ctx context.Context, conn *rc.Conn, name string) (File, error) {
	started := time.Now()
	src, err := openSource(name)
	if err != nil {
		return File{}, fileError(err)
	}
	defer src.Close()
	out := outgoing{Sender: s, conn: conn, src: src}
	if err := out.agreeOnStart(); err != nil {
		return File{}, err
	}
	resumed := out.read.size
	if err := out.sendData(ctx); err != nil {
		return File{}, err
	}
	if err := src.checkUnchanged(); err != nil {
		return File{}, out.cancel(err)
	}
	stored, err := out.ask(message{kind: kindFinish, number: out.read.size, payload: out.read.digest()}, kindStored)
	if err != nil {
		return File{}, err
	}
	if stored.number != out.read.size {
		return File{}, stored.outOfTurn()
	}
	if s.RemoveSource {
		err = src.remove()
	}
	return File{string(stored.payload), out.read.size, resumed, out.read.digest(), time.Since(started)}, fileError(err)
}

func (out *outgoing) offer() message {
	offer := message{
		kind: kindOffer, perm: out.src.info.Mode().Perm(), number: out.src.info.Size(),
		payload: []byte(out.Path + "\x00" + filepath.Base(out.src.Name())),
	}
	// The file that is there could be the source itself, so it never justifies removing that.
	keep := out.Resume && !out.Force && !out.RemoveSource
	for flag, set := range map[offerFlags]bool{
		flagForce: out.Force, flagResume: out.Resume, flagParents: out.Parents, flagFolder: out.Folder, flagKeep: keep,
	} {
		if set {
			offer.flags |= flag
		}
	}
	return offer
}

// agreeOnStart offers the file, and finds how much of it the server already has.
func (out *outgoing) agreeOnStart() error {
	offer := out.offer()
	if len(offer.payload) > longestPath {
		return fileError(errors.New("the path on the server is too long"))
	}
	accept, err := out.ask(offer, kindAccept)
	held := accept.number
	switch {
	case accept.kind == kindPresent && offer.flags&flagKeep != 0: // in place of accept
		return out.hashAll()
	case err != nil:
		return err
	case held > offer.number:
		return accept.outOfTurn()
	}
	for out.read.size < held {
		end, longer := min(held, out.read.size+pieceSize), out.read
		if err := send(out.conn, noDeadline, message{kind: kindCheck, number: end}); err != nil {
			return err
		}
		readErr := longer.extend(out.src, end) // while the server reads its own
		theirs, err := out.expect(kindDigest, noDeadline)
		if err != nil {
			return err
		}
		if readErr != nil {
			return out.cancel(readError(readErr))
		}
		if !bytes.Equal(theirs.payload, longer.digest()) {
			if out.Mismatch != nil {
				out.Mismatch(out.src.Name(), out.read.size, held)
			}
			break
		}
		out.Matched.Add(end - out.read.size)
		out.read = longer
	}
	return send(out.conn, noDeadline, message{kind: kindStart, number: out.read.size})
}

// hashAll reads the source while the server reads the file that has its name.
func (out *outgoing) hashAll() error {
	for size := out.src.info.Size(); out.read.size < size; {
		piece := min(pieceSize, size-out.read.size)
		if err := send(out.conn, noDeadline, message{kind: kindCheck, number: out.read.size + piece}); err != nil {
			return err
		}
		if err := out.read.extend(out.src, out.read.size+piece); err != nil {
			return out.cancel(readError(err))
		}
		out.Matched.Add(piece)
	}
	return nil
}

func (out *outgoing) sendData(ctx context.Context) error {
	most := int64(chunkSize)
	if out.BytesPerSecond > 0 {
		most = int64(max(1, min(chunkSize, out.BytesPerSecond/cappedChunksPerSecond)))
		if out.limiter == nil {
			// The burst makes up for sleeps that overshoot. It starts out spent.
			burst := int(max(float64(most), min(out.BytesPerSecond/cappedChunksPerSecond, 1<<30)))
			out.limiter = rate.NewLimiter(rate.Limit(out.BytesPerSecond), burst)
			out.limiter.AllowN(time.Now(), burst)
		}
	}
	for out.read.size < out.src.info.Size() {
		size := int(min(most, out.src.info.Size()-out.read.size))
		if out.limiter != nil {
			if err := out.limiter.WaitN(ctx, size); err != nil {
				return err
			}
		}
		// Only a failure can come now, and there is no use in sending on after it.
		if _, err := out.expect(kindFailed, time.Now()); !errors.Is(err, rc.ErrTimeout) {
			return err
		}
		buffer, err := out.conn.Reserve(noDeadline)
		if err != nil {
			return err
		}
		chunk := buffer[headerSize:][:size]
		if _, err := out.src.ReadAt(chunk, out.read.size); err != nil {
			return out.cancel(readError(err))
		}
		message{kind: kindData, number: out.read.size}.putHeader(buffer)
		out.read.add(chunk)
		if err := out.conn.Send(headerSize + size); err != nil {
			return err
		}
		out.Sent.Add(int64(size))
	}
	return nil
}

// cancel ends the file for a reason of this end.
func (out *outgoing) cancel(reason error) error {
	if _, err := out.ask(message{kind: kindCancel}, kindFailed); !errors.As(err, new(FileError)) {
		return err
	}
	return fileError(reason)
}

func (out *outgoing) ask(question message, want kind) (message, error) {
	if err := send(out.conn, noDeadline, question); err != nil {
		return message{}, err
	}
	return out.expect(want, noDeadline)
}

// expect turns the server's report of a failure into a FileError.
func (out *outgoing) expect(want kind, deadline time.Time) (message, error) {
	switch m, err := receive(out.conn, deadline); {
	case err != nil:
		return m, err
	case m.kind == kindFailed:
		return m, fileError(errors.New("on the server: " + string(m.payload)))
	case m.kind != want:
		return m, m.outOfTurn()
	default:
		return m, nil
	}
}
