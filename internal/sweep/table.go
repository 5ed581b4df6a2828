package sweep

import (
	"fmt"
	"strings"
	"time"

	"github.com/udpreplay/udpreplay/internal/launch"
)

// TrialHeads names the columns of the table of trials. The last holds text, and the others figures.
func TrialHeads(lossNames []string) []string {
	heads := []string{"Trial", "Length", "Asked", "Offered", "Sent"}
	if len(lossNames) == 0 {
		return append(heads, "Received", "Lost", "Loss", "Verdict")
	}
	heads = append(heads, "Counted", "Of expected")
	return append(append(heads, lossNames...), "Verdict")
}

// TrialCells gives a trial's row in that table.
func (p *Plan) TrialCells(number int, t Trial) []string {
	length, asked, offered := t.Length, p.Unit.Format(t.Asked), p.Unit.Format(p.Offered(t).In(p.Unit))
	if t.Sent.Elapsed > length+length/4 { // it went on to the end of a step, or of a pass if all steps overlap
		length = t.Sent.Elapsed.Round(time.Millisecond)
	}
	if p.FindsBurst {
		length, asked, offered = t.Sent.Elapsed.Round(time.Microsecond), fmt.Sprint(uint64(t.Asked)), PPS.Format(t.Sent.PPS())
	}
	cells := []string{fmt.Sprint(number), length.String(), asked, offered, fmt.Sprint(t.Sent.Packets)}
	if !t.ByLossCounter() {
		return append(cells, fmt.Sprint(t.Received), fmt.Sprint(t.Missing()), Percent(t.Loss()), p.describeVerdict(t))
	}
	share := "unknown"
	if t.CounterUnit.Expected(t.Sent.Stats) > 0 {
		share = fmt.Sprintf("%.1f%%", 100*t.Share)
	}
	cells = append(cells, fmt.Sprint(t.Counted), share)
	for _, lost := range t.Lost {
		cells = append(cells, fmt.Sprint(lost))
	}
	return append(cells, p.describeVerdict(t))
}

func (p *Plan) describeVerdict(t Trial) string {
	parts := []string{string(t.Verdict)}
	if t.Confirms {
		parts[0] += " (repeat)"
	}
	add := func(holds bool, format string, args ...any) {
		if holds {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	add(t.Verdict == Uneven, "sender up to %v behind", t.Sent.LongestLag.Round(1e5))
	add(t.Sent.FellShort() && !p.FindsBurst, "sender %s under", Percent(1-p.reached(t)/t.Asked))
	add(t.Sent.FellShort() && t.Sent.Underruns > 0, "waiting for the capture")
	add(len(t.Sent.Behind) > 0, "behind: %s", launch.List(t.Sent.Behind))
	add(t.Sent.InterfaceDrops > 0, "sender's interface dropped %d", t.Sent.InterfaceDrops)
	add(t.Counted > 0 && len(t.Idle) > 0, "nothing on %s", strings.Join(t.Idle, " and "))
	add(t.Excused > 0, "%.0f lost in the warm-up", t.Excused)
	add(t.Foreign > 0, "%d foreign", t.Foreign)
	return strings.Join(parts, ", ")
}
