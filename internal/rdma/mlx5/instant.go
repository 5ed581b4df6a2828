//go:build instantcard

package mlx5

import (
	"sync"

	"github.com/udpreplay/udpreplay/internal/base/clib"
)

var cardServe = sync.OnceValue(func() uintptr {
	program, _ := clib.Open("") // the program and what is preloaded into it
	return program.Function("card_serve")
})

// serveInstantCard lets the emulated card work when the CQ is empty, so that a
// benchmark's CPU time holds no waiting. Only benchmarks have this build tag.
func serveInstantCard(c *completions) {
	if _, ok := c.written(c.consumed); !ok && cardServe() != 0 {
		c.args.Call(cardServe(), 0, 0, 0)
	}
}
