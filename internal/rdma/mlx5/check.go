package mlx5

import (
	"errors"
	"fmt"

	"github.com/udpreplay/udpreplay/ibv"
)

// Check compares this package with the provider of a device, and returns the
// card's format if they agree. It sends nothing. The error matches
// [errors.ErrUnsupported] if the card, the processor or the library is of another kind.
func Check(deviceName string, port int) (format Format, err error) {
	lib, err := findLibrary()
	if err != nil {
		return Format{}, err
	}
	err = withTwin(lib, deviceName, port, func(t *twin) error {
		// A QP in the error state takes requests, and sends nothing.
		if err := t.qp.Abort(); err != nil {
			return err
		}
		for _, chain := range []int{2, 16, twinDepth - 18} {
			if err := t.send(lib, chain); err != nil {
				return err
			}
		}
		format = t.ours.Format
		return nil
	})
	if err == nil {
		err = withTwin(lib, deviceName, port, func(t *twin) error {
			t.start(format)
			// The provider logs any other error, and may be set to freeze at one.
			return t.checkCompletions(40, []uint8{syndromeFlushed, syndromeRetriesExceeded})
		})
	}
	if err != nil && !errors.As(err, new(unavailable)) {
		// Not wrapped: it must not match ErrUnsupported.
		return Format{}, fmt.Errorf("direct queues failed their check against the provider: %s", firstOf(err).Error())
	}
	return format, err
}

// Choose returns the card's format if direct queues can be used, and else nil.
// If the card should have had them, notice says why it does not.
func Choose(deviceName string, port int) (format *Format, notice string) {
	found, err := Check(deviceName, port)
	switch {
	case err == nil:
		return &found, ""
	case errors.Is(err, errors.ErrUnsupported):
		return nil, ""
	}
	return nil, fmt.Sprintf("using libibverbs calls on %s, which is slower: %v", deviceName, err)
}

// PathName says, for people, which path runs with the result of Choose.
func PathName(format *Format) string {
	if format == nil {
		return "libibverbs calls"
	}
	return "direct queues"
}

// Blame adds to the error of a direct queue how to do without it.
func Blame(err error) error {
	return fmt.Errorf("%w; if direct queues are at fault, --no-direct uses libibverbs instead", err)
}

// firstOf keeps the first of several joined errors.
func firstOf(err error) error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return firstOf(joined.Unwrap()[0])
	}
	return err
}

func withTwin(lib library, deviceName string, port int, use func(*twin) error) error {
	device, err := ibv.Open(deviceName)
	if err != nil {
		return err
	}
	defer device.Close()
	pd, err := device.NewPD()
	if err != nil {
		return err
	}
	defer pd.Close()
	t, err := newTwin(lib, device, pd, port)
	if err == nil {
		err = use(t)
	}
	return errors.Join(err, t.close())
}

// checkCompletions posts receives, and makes up every kind of entry in each round.
// The QP has no flow rule, so the card writes none.
func (t *twin) checkCompletions(rounds int, syndromes []uint8) error {
	for round := range rounds {
		if err := t.receive(3); err != nil {
			return err
		}
		n, counter := uint64(round), uint16(t.ours.delivered)
		good := cqe{byteCnt: uint32(round) << 17, timestamp: n*0x0102030405060708 + 1, hdsIPExt: 7, l4HdrTypeEtc: headerIPv4 << 2}
		doubtful := cqe{byteCnt: 60 << 24, hdsIPExt: uint8(round % 8), l4HdrTypeEtc: uint8(round/8%4) << 2}
		failed := cqe{timestamp: uint64(syndromes[round%len(syndromes)])<<56 | n&0xff<<48}
		t.complete(cqeReceived, counter, good)
		t.complete(cqeSent, uint16(round), good)
		t.complete(cqeReceived, counter+1, doubtful)
		t.complete(cqeSendError, uint16(round), failed)
		t.complete(cqeReceiveError, counter+2, failed)
		if found, err := t.poll(); err != nil {
			return err
		} else if more, _ := t.ours.Poll(); found != 5 || len(more) > 0 {
			return fmt.Errorf("of 5 completions the provider finds %d, and udpreplay %d", found, found+len(more))
		}
	}
	return t.arm()
}
