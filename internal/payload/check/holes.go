package check

import (
	"slices"
	"sort"
)

// A late count is told from a duplicate while its hole is among the newest
// maxHoles. The oldest are forgotten holesForgotten at a time.
const maxHoles, holesForgotten = 1280, 256

// A hole is the positions between two others.
type hole struct{ after, before int64 }

// A holeList has the latest holes of a Sequence.
type holeList struct {
	holes []hole // in rising order
	// forgotten reaches over all the holes that there was no room for.
	forgotten hole
}

// firstHoleAbove is the index of the first hole that ends above a position.
func (l *holeList) firstHoleAbove(at int64) int {
	return sort.Search(len(l.holes), func(i int) bool { return l.holes[i].before > at })
}

// replaceHoles puts others in place of holes[from:to].
func (l *holeList) replaceHoles(from, to int, others ...hole) {
	if to-from == 1 && len(others) == 1 {
		l.holes[from] = others[0]
		return
	}
	l.holes = slices.Replace(l.holes, from, to, others...)
	if len(l.holes) < maxHoles {
		return
	}
	oldest := hole{l.holes[0].after, l.holes[holesForgotten-1].before}
	if l.forgotten != (hole{}) {
		oldest = hole{min(oldest.after, l.forgotten.after), max(oldest.before, l.forgotten.before)}
	}
	l.holes, l.forgotten = slices.Delete(l.holes, 0, holesForgotten), oldest
}

// mayBeForgotten reports whether a position could lie in a hole that is no longer known.
func (l *holeList) mayBeForgotten(at int64) bool {
	return l.forgotten.after < at && at < l.forgotten.before
}
