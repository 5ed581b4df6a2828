package sweep

import (
	"encoding/xml"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestPlotShowsTheTrialsNearTheAnswer(t *testing.T) {
	for _, c := range []struct {
		receiver float64
		hidden   int
		says     string
	}{{1e5, 1, "not shown: 1 at up to 1 Mpps"}, {5e5, 0, "Highest rate without loss"}, {0, 0, "No rate was confirmed"}} {
		r := model{sender: 1e6, receiver: c.receiver}.search(t, Plan{Max: 1e6})
		var plot struct {
			Texts []string   `xml:"text"`
			Dots  []struct{} `xml:"circle"`
		}
		testenv.Must(t, xml.Unmarshal(r.Plot("<b>&.pcap"), &plot))
		text, legend := strings.Join(plot.Texts, " "), len(plot.Dots)-2*(len(r.Trials)-c.hidden)
		if !strings.Contains(text, c.says) || !strings.Contains(text, "<b>&.pcap") || legend < 1 || legend > 2 {
			t.Errorf("%d dots for %d trials, and %q", len(plot.Dots), len(r.Trials), text)
		}
	}
}

func TestPlotMarksTheRequirement(t *testing.T) {
	r := model{sender: 1e6, receiver: 1e5}.search(t, Plan{Required: Load{PPS: 8e4}})
	if plot := string(r.Plot("a.pcap")); !strings.Contains(plot, "required: 80 kpps") {
		t.Error(plot)
	}
}

func TestPercentNeverRoundsLossAway(t *testing.T) {
	for share, want := range map[float64]string{0: "0%", 1e-9: "0.0000001%", 0.012345: "1.23%", 1: "100%"} {
		if got := Percent(share); got != want {
			t.Errorf("%v is %s, want %s", share, got, want)
		}
	}
}
