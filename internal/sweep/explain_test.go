package sweep

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
)

// A conclusion is a sweep of a model with a limit of 100 kpps, and what it must and must not say.
type conclusion struct {
	plan        Plan
	sender      float64
	disturb     func(number int, t *Trial)
	end         error // after the first full trial, or the ninth
	says, never []string
}

func (c conclusion) text(t *testing.T) string {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	measure, over := model{sender: max(c.sender, 1e3), receiver: 1e5, disturb: c.disturb}.measure(PPS), false
	r, _ := Search(ctx, fitted(t, c.plan, 5e4), func(ctx context.Context, order Order) (Trial, error) {
		if !over || c.end == nil {
			return measure(ctx, order)
		}
		if errors.Is(c.end, context.Canceled) {
			cancel()
		}
		return Trial{}, c.end
	}, func(number int, trial Trial) { over = trial.Length == modelTrial || number == 9 })
	grade, verdict := r.Grade()
	return fmt.Sprintf("%s: %s\n%s\n%s\n%v\nfails at %v.", grade, verdict, r.Headline(), r.Explanation(), r.Shortfall(), r.Lossy.PPS)
}

func TestConclusions(t *testing.T) {
	const fast = 1e6
	dead := func(_ int, t *Trial) { t.Received, t.Counted = 0, 0 }
	firstFails := func(number int, t *Trial) {
		if number == 1 {
			t.Received--
		}
	}
	for name, c := range map[string]conclusion{
		"interrupted": {sender: fast, end: context.Canceled,
			says: []string{"amber", "without loss so far", "may be higher or lower"}, never: []string{"margin", "The answer"}},
		"interrupted with a dead counter": {sender: fast, end: context.Canceled, disturb: dead,
			says: []string{"showed none", "fails at 0."}, never: []string{"known to fail"}},
		"an error": {sender: fast, end: errors.New("no counter"),
			says: []string{"amber", "none of its trials counts"}, never: []string{"too briefly"}},
		"a dead counter": {sender: fast, disturb: dead, plan: Plan{Required: Load{PPS: 5e4}},
			says: []string{"amber", "No rate was confirmed", "fails at 0."}},
		"a slow sender": {plan: Plan{Min: 2e3, Max: 3e3},
			says: []string{"No rate was confirmed", "even 2 kpps"}, never: []string{"Found no", "no rate passed"}},
		"a full link": {disturb: func(_ int, t *Trial) { t.Sent.Advice = "the link was full" },
			says: []string{", the link was full.", "a margin of at least -"}, never: []string{"--threads"}},
		"a host that was once behind": {disturb: func(number int, t *Trial) { t.Sent.Behind = []string{fmt.Sprint("tx", min(number, 2))} },
			says: []string{"fell short: tx2."}},
		"a failure at the maximum": {sender: fast, plan: Plan{Max: 5e4}, disturb: firstFails,
			says: []string{"amber", "both passed and failed at the top"}, never: []string{"It is the top"}},
		"a failure at the requirement": {sender: fast, plan: Plan{Required: Load{PPS: 5e4}}, disturb: firstFails,
			says: []string{"amber: Not proven: the receiver fails now and then"}},
		"a hair below the requirement": {sender: fast, plan: Plan{Min: 1e5, Required: Load{PPS: 100010}},
			says: []string{"red", "requirement is -0.01%"}},
		"a lossy path": {sender: fast, disturb: func(_ int, t *Trial) { t.Received -= t.Received / 20 },
			says: []string{"red", "lost packets even at"}, never: []string{"unit"}},
		"a counter that leaves out corrupted packets": {sender: fast, disturb: func(_ int, t *Trial) {
			t.Sent.Corrupted = t.Sent.Packets / 1e5
			t.Received -= t.Sent.Corrupted
		}, says: []string{"amber", "corrupted on purpose"}, never: []string{"receiver was the limit"}},
		"a counter that has them": {sender: fast, disturb: func(_ int, t *Trial) { t.Sent.Corrupted = t.Sent.Packets / 10 },
			says: []string{"green", "receiver was the limit"}},
	} {
		text := c.text(t)
		t.Logf("%s: %s", name, text)
		for _, words := range c.says {
			if !strings.Contains(text, words) {
				t.Errorf("%s: it does not say %q", name, words)
			}
		}
		for _, words := range c.never {
			if strings.Contains(text, words) {
				t.Errorf("%s: it says %q", name, words)
			}
		}
	}
}
