package recv

import (
	"time"

	"github.com/udpreplay/udpreplay/internal/record"
)

// Recording writes each packet to file, with its time of arrival.
func Recording(file *record.Writer) Consumer {
	return func(batch []Packet) error {
		for i := range batch {
			p := &batch[i]
			if err := file.Write(time.Unix(0, p.Time), p.Src, p.Dst, p.Payload); err != nil {
				return err
			}
		}
		return nil
	}
}
