package mlx5

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/udpreplay/udpreplay/ibv"
	"github.com/udpreplay/udpreplay/internal/testing/card"
	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// onProvider runs a test on a twin, with and without inline headers, and with both sizes of CQE.
func onProvider(t *testing.T, test func(t *testing.T, lib library, twin *twin)) {
	for _, inline := range []bool{false, true} {
		for _, cqeSize := range []string{"64", "128"} {
			t.Run(fmt.Sprintf("inline %v, CQEs of %s", inline, cqeSize), func(t *testing.T) {
				if !card.Isolate(t) {
					return
				}
				testenv.NewLink(t, 0, 1500)
				t.Setenv("MLX5_CQE_SIZE", cqeSize)
				t.Setenv("MLX5_POST_SEND_PREFER_BF", "0") // so that it announces a chain of one like any other
				t.Setenv("MLX5_DEBUG_FILE", "/dev/null")
				card.Load(t, card.Options{Mode: card.Null, InlineHeaders: inline})
				_, err := ibv.Devices()
				testenv.Must(t, err)
				lib, err := findLibrary()
				testenv.Must(t, err)
				testenv.Must(t, withTwin(lib, "mlx5_0", 1, func(twin *twin) error {
					if fmt.Sprint(twin.theirs.cq.cqeSize) != cqeSize {
						t.Errorf("a CQE has %d bytes", twin.theirs.cq.cqeSize)
					}
					test(t, lib, twin)
					if twin.ours.sent > 0 && (twin.ours.inlineBytes > 0) != inline {
						t.Errorf("%d bytes are inline", twin.ours.inlineBytes)
					}
					return nil
				}))
			})
		}
	}
}

// await compares that many of the card's own completions.
func (t *twin) await(count int) error {
	for deadline := time.Now().Add(time.Minute); count > 0; {
		found, err := t.poll()
		count -= found
		if err != nil || time.Now().After(deadline) {
			return fmt.Errorf("with %d completions to go: %w", count, err)
		}
		if found == 0 {
			_ = unix.Nanosleep(&unix.Timespec{Nsec: 1000}, nil) // the card may share this core
		}
	}
	return nil
}

// Chains of every length cross the ring's end at every place.
func TestSendsAreTheProvidersPast65536Frames(t *testing.T) {
	onProvider(t, func(t *testing.T, lib library, twin *twin) {
		for round := 0; twin.ours == nil || twin.ours.sent < 1<<16+1000; round++ {
			first := 1 + round%(twinDepth-2)
			testenv.Must(t, twin.send(lib, first))
			testenv.Must(t, twin.send(lib, twinDepth-1-first))
			testenv.Must(t, twin.await(2))
		}
		testenv.Must(t, twin.qp.Abort())
		for range 5 { // now each request has an error of its own
			testenv.Must(t, twin.send(lib, 29))
			testenv.Must(t, twin.await(29))
		}
	})
}

func TestReceivesAndCompletionsAreTheProvidersPast65536Frames(t *testing.T) {
	onProvider(t, func(t *testing.T, lib library, twin *twin) {
		var syndromes []uint8
		for syndrome := range 256 {
			syndromes = append(syndromes, uint8(syndrome))
		}
		twin.start(Format{lib: lib})
		testenv.Must(t, twin.checkCompletions(1<<16/3+1000, syndromes))
	})
}

func TestBytesInsideACompletionReachTheBuffer(t *testing.T) {
	onProvider(t, func(t *testing.T, lib library, twin *twin) {
		twin.start(Format{lib: lib})
		testenv.Must(t, twin.receive(1))
		scatter, length := uint32(cqeScatter32), 27
		if twin.theirs.cq.cqeSize == 128 {
			scatter, length = cqeScatter64, 60
		}
		twin.complete(cqeReceived, 0, cqe{byteCnt: uint32(length) << 24, last: scatter << 24})
		want := bytes.Repeat([]byte("abc"), length/3)
		copy(unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(twin.ours.entry(0)), 64-int(twin.theirs.cq.cqeSize))), length), want)
		buffer := twin.frames.At(0).Front()
		for name, poll := range map[string]func() ([]ibv.Completion, error){"the provider": twin.cq.Poll, "ours": twin.ours.Poll} {
			clear(buffer)
			if found, err := poll(); len(found) != 1 || err != nil || !bytes.Equal(buffer[:length], want) {
				t.Errorf("%s gives %q, %v", name, buffer, err)
			}
		}
	})
}

func TestUnknownEntryFailsThePollAfterThoseBeforeIt(t *testing.T) {
	onProvider(t, func(t *testing.T, lib library, twin *twin) {
		const noPacket = 6
		twin.start(Format{lib: lib})
		twin.complete(cqeSent, 0, cqe{})
		twin.complete(noPacket, 0, cqe{})
		twin.complete(cqeSent, 0, cqe{})
		_, theirs := twin.cq.Poll()
		found, ours := twin.ours.Poll()
		if later, _ := twin.ours.Poll(); !errors.Is(theirs, unix.EIO) || !errors.Is(ours, unix.EIO) || len(found) != 1 || len(later) != 0 {
			t.Errorf("the provider gives %v, and ours %d completions, %v and %d more", theirs, len(found), ours, len(later))
		}
	})
}

// These are mistakes that the card's model would not notice.
func TestTwinNoticesADifference(t *testing.T) {
	onProvider(t, func(t *testing.T, lib library, twin *twin) {
		testenv.Must(t, twin.send(lib, 2))
		twin.ours.registerOffset = 0
		if err := twin.send(lib, 2); err == nil || !strings.Contains(err.Error(), "doorbell register") {
			t.Errorf("with the wrong half of the register: %v", err)
		}
		testenv.Must(t, twin.await(2))
		twin.ours.cqNumber++
		if err := twin.arm(); err == nil {
			t.Error("the wrong CQ was armed unnoticed")
		}
	})
}

func TestCheckSendsNothingAndFindsAnotherFormat(t *testing.T) {
	if !card.Isolate(t) {
		return
	}
	testenv.NewLink(t, 0, 1500)
	host := card.Load(t, card.Options{InlineHeaders: true})
	_, err := ibv.Devices()
	testenv.Must(t, err)
	format, err := Check("mlx5_0", 1)
	if report := host.Report(); err != nil || format.inlineBytes != inlineHeaderBytes ||
		report.Frames+report.Lost+report.Flows+report.Open != 0 {
		t.Errorf("%+v, %v; the card says %+v", format, err, report)
	}
	t.Setenv("MLX5_QP_SIGNATURE", "1") // the provider then signs each WQE
	if format, notice := Choose("mlx5_0", 1); format != nil || !strings.Contains(notice, "failed their check") {
		t.Errorf("with signatures: %v, %q", format, notice)
	}
}
