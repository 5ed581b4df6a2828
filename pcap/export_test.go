package pcap

import (
	"context"
	"io"
)

// ReadFrom reads a capture without a file, so that fuzzing is fast.
func ReadFrom(ctx context.Context, stream io.Reader, options Options, yield func(*Datagram) error) (Report, error) {
	r := newReader(ctx, options, yield)
	r.begin("stream")
	err := r.conclude(r.readStream(stream, r.readBuffered))
	r.fragments.dropAll()
	return r.report(), err
}

// Decode takes one frame by the direct path and by the general path.
func Decode(link uint16, frame []byte) (direct, general *Datagram, report Report) {
	r := newReader(context.Background(), Options{}, nil)
	if d := new(Datagram); linkType(link) == linkEthernet && decodePlain(frame, d) {
		direct = d
	}
	if r.decode(linkType(link), frame, false) > 0 {
		general = &r.datagram
	}
	r.fragments.dropAll()
	return direct, general, r.report()
}
