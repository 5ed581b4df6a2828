package rc

import (
	"fmt"
	"sync"

	"github.com/udpreplay/udpreplay/internal/base/units"
)

// A Pool bounds the buffers that a server's connections have registered. Each may
// have Share bytes, whatever the others do, and takes any more from Spare. They
// register their own, so that no peer's queue pair can reach another's buffers.
// A nil Pool has no bound.
type Pool struct {
	Share, Spare int

	mu   sync.Mutex
	lent int // of Spare
}

// take sets aside bytes for one connection. giveBack is safe twice.
func (p *Pool) take(bytes int) (giveBack func(), err error) {
	if p == nil || bytes <= p.Share {
		return func() {}, nil
	}
	extra := bytes - p.Share
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lent+extra > p.Spare {
		return nil, fmt.Errorf("the server's pool of registered buffers has no room for %s (try later, or lower --size or --batch)",
			units.Size(int64(bytes)))
	}
	p.lent += extra
	return sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.lent -= extra
	}), nil
}
