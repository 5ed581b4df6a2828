package pcap

import (
	"context"
	"io"
)

// ReadFrom reads a capture without a file, so that fuzzing is fast.
func ReadFrom(ctx context.Context, stream io.Reader, options Options, yield func(*Datagram) error) (Report, error) {
	r := newReading(ctx, options, new(playlist), yield)
	file := r.open(listedFile{input: input{path: "stream"}})
	file.sink = r.decoder
	err := file.conclude(file.readStream(stream, file.readBuffered))
	_ = r.decoder.finish() // only a time bound could fail
	return r.report(), err
}

// Decode takes one frame by the direct path and by the general path.
func Decode(link uint16, frame []byte, options Options) (direct *Datagram, general []Datagram, report Report) {
	r := newReading(context.Background(), options, new(playlist), func(d *Datagram) error {
		general = append(general, *d)
		return nil
	})
	header := plainHeaderSize(linkType(link), frame)
	if d := new(Datagram); header > 0 && decodePlain(frame[header:], d) {
		direct = d
	}
	_ = r.decoder.takeAny(&record{link: linkType(link), frame: frame, snapped: options.Pad}) // only yield could fail
	_ = r.decoder.finish()
	return direct, general, r.report()
}
