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
	r.dropFragments()
	return r.report(), err
}

// Decode takes one frame by the direct path and by the general path.
func Decode(link uint16, frame []byte, options Options) (direct *Datagram, general []Datagram, report Report) {
	r := newReader(context.Background(), options, func(d *Datagram) error {
		general = append(general, *d)
		return nil
	})
	r.begin("frame")
	if d := new(Datagram); linkType(link) == linkEthernet && decodePlain(frame, d) {
		direct = d
	}
	_ = r.takeFrame(linkType(link), frame, options.Pad) // only yield could fail
	r.dropFragments()
	return direct, general, r.report()
}
