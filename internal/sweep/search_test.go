package sweep

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestFindsTheLimit(t *testing.T) {
	for limit := 1000.0; limit < 5e6; limit *= 1.37 {
		for _, plan := range []Plan{
			{Precision: 0.01}, {Precision: 0.001, Min: 500, Max: 8e6}, {Precision: 0.2, Max: 1e9}, {Precision: 0.01, Unit: Mbps, Min: 1},
		} {
			r := model{sender: 1e7, receiver: limit}.search(t, plan)
			expectAnswer(t, r, limit/(1+plan.Precision)-1, limit, ByReceiver)
			if r.Finding() != LimitFound || r.Lossy.PPS <= limit || r.Lossy.PPS > r.Lossless.PPS*(1+plan.Precision) ||
				math.Abs(r.Lossless.Mbps/r.Lossless.PPS-0.008) > 1e-9 {
				t.Fatalf("%v for a limit of %v in\n%s", r.Finding(), limit, table(r))
			}
		}
	}
}

// Bisecting with full trials takes about eleven: one flat out, nine to narrow the range, and one to confirm.
func TestSendsForHalfTheTimeOfBisection(t *testing.T) {
	for _, queue := range []time.Duration{0, 10 * time.Millisecond, 100 * time.Millisecond} {
		var longest time.Duration
		for limit := 1e4; limit < 5e6; limit *= 1.37 {
			r := model{sender: 1e7, receiver: limit, queue: queue}.search(t, Plan{})
			withQueue := limit * (1 + queue.Seconds()/modelTrial.Seconds())
			expectAnswer(t, r, withQueue/1.01, withQueue, ByReceiver)
			longest = max(longest, sendingTime(r))
			if sendingTime(r) > 11*modelTrial/2 {
				t.Fatalf("with a queue of %v it sent for %v:\n%s", queue, sendingTime(r), table(r))
			}
		}
		t.Logf("with a queue of %v it sends for at most %v", queue, longest)
	}
}

func TestNoiseNeverRaisesTheAnswer(t *testing.T) {
	const sweeps = 1000
	var near, found int
	for seed := range uint64(sweeps) {
		random := rand.New(rand.NewPCG(seed, 0))
		// A queue this short adds less than the precision to a trial.
		m := model{sender: 1e8, receiver: 1e4 * math.Pow(300, random.Float64()),
			queue:  time.Duration(20+random.IntN(25)) * time.Millisecond,
			stalls: 0.3 * math.Pow(random.Float64(), 4), longestStall: 1 +
				random.IntN(4), accidents: 0.04 * random.Float64(), random: random}
		r := m.search(t, Plan{})
		if r.Lossless.PPS > 1.01*m.receiver {
			t.Fatalf("seed %d: the limit is %v:\n%s", seed, m.receiver, table(r))
		}
		if r.Lossless.PPS > 0.95*m.receiver {
			near++
		}
		if r.Finding() == LimitFound {
			found++
		}
		if r.Lossy.PPS > 0 && r.Lossy.PPS < 0.95*m.receiver {
			t.Errorf("seed %d: the receiver is blamed far below its limit of %v:\n%s", seed, m.receiver, table(r))
		}
	}
	// The others have stalls that are longer than the queue, or an accident in a long trial.
	t.Logf("of %d sweeps, %d answer within 5%%, and %d find the limit", sweeps, near, found)
	if near < 0.9*sweeps || found < 0.5*sweeps {
		t.Fail()
	}
}

func TestABusySenderComesNearTheLimit(t *testing.T) {
	for seed := range uint64(20) {
		// It runs for less than half of the time.
		m := model{sender: 1e7, receiver: 1e5, queue: 45 * time.Millisecond, stalls: 0.45, longestStall: 2,
			random: rand.New(rand.NewPCG(seed, 1))}
		if r := m.search(t, Plan{}); r.Lossless.PPS < 0.95e5 || r.Lossless.PPS > 1.01e5 || r.Lossy.PPS > 0 && r.Lossy.PPS < 1e5 {
			t.Fatalf("seed %d:\n%s", seed, table(r))
		}
	}
}

func TestLossInBurstsIsNotBlamedOnTheReceiver(t *testing.T) {
	m := model{sender: 1e7, receiver: 1e5, stalls: 0.3, longestStall: 4, random: rand.New(rand.NewPCG(1, 2))}
	r := m.search(t, Plan{})
	if r.Finding() != AtLeast || r.Lossy.PPS > 0 && r.Lossy.PPS < 1e5 || !strings.Contains(r.Explanation(), "caught up in bursts") {
		t.Errorf("%v:\n%s", r.Finding(), table(r))
	}
}

func TestEndsOfTheRange(t *testing.T) {
	for _, c := range []struct {
		sender, receiver float64
		plan             Plan
		least, most      float64
		limit            Limit
		grade            Grade
		says             string
	}{
		{1e6, 1e5, Plan{Max: 12345.6}, 12345.6, 12345.6, ByMax, Amber, "top of the range"},
		{1e6, 1e5, Plan{Max: 5e4, Required: Load{PPS: 5e4}}, 5e4, 5e4, ByMax, Green, "requirement is at least +0.0%"},
		{1e6, 1e5, Plan{Min: 1e5, Max: 2e5}, 1e5, 1e5, ByReceiver, Green, "receiver was the limit"},
		{1e6, 1e5, Plan{Min: 2e5}, 0, 0, ByReceiver, Red, "even at 200 kpps"},
		{1e6, 1e5, Plan{Min: 2e5, Max: 2e5}, 0, 0, ByReceiver, Red, "even at 200 kpps"},
		{1e6, 10, Plan{}, 0, 0, ByReceiver, Red, "even at 20 pps"},
		{1e6, 0, Plan{}, 0, 0, ByReceiver, Amber, "showed none"},
		{1e6, 1e9, Plan{}, 0.99e6, 1.01e6, BySender, Amber, "sender was the limit"},
		{1e6, 1e9, Plan{Max: 1e8}, 0.99e6, 1.01e6, BySender, Amber, "sender was the limit"},
		{1e6, 1e9, Plan{Required: Load{PPS: 2e6}}, 0.99e6, 1.01e6, BySender, Amber, "requirement is at least -50.0%"},
		{1e6, 1e9, Plan{Min: 2e6}, 0, 0, BySender, Amber, "could not confirm even 2 Mpps"},
		{1e6, 1e5, Plan{MaxLoss: 0.2}, 1.23e5, 1.25e5, ByReceiver, Green, "with at most 20% loss"},
		{1e6, 1e5, Plan{Required: Load{Mbps: 900}}, 0.99e5, 1e5, ByReceiver, Red, "requirement is -11."},
		{1e6, 100001, Plan{Precision: 0.1, Max: 1e6, Required: Load{Mbps: 800}}, 1e5, 100001, ByReceiver, Green, "100 kpps (800 Mb/s)"},
	} {
		r := model{sender: c.sender, receiver: c.receiver}.search(t, c.plan)
		expectAnswer(t, r, c.least, c.most, c.limit)
		if grade, words := r.Grade(); grade != c.grade || !strings.Contains(table(r), c.says) || len(r.Trials) > 20 {
			t.Errorf("%+v: %s, %s:\n%s", c, grade, words, table(r))
		}
	}
}

func TestANegativeMarginIsNeverGreen(t *testing.T) {
	for own, want := range map[float64]Grade{0.9e5: Green, 1.2e5: Amber} {
		r := search(t, fitted(t, Plan{}, own), model{sender: 1e6, receiver: 1e5}.measure(PPS))
		if grade, _ := r.Grade(); grade != want || strings.Contains(r.Explanation(), "margin of -") != (want == Amber) {
			t.Errorf("%s:\n%s", grade, table(r))
		}
	}
}

func TestLossThatSaysNothingOfTheLimit(t *testing.T) {
	for _, received := range []func(sent uint64) uint64{func(uint64) uint64 { return 3 }, func(sent uint64) uint64 { return sent - 1 }} {
		overload := func(_ int, t *Trial) {
			if t.Missing() > 0 {
				t.Received = received(t.Sent.Packets)
			}
		}
		for _, plan := range []Plan{{}, {Max: 5e6}} {
			r := model{sender: 1e7, receiver: 1e5, disturb: overload}.search(t, plan)
			expectAnswer(t, r, 0.99e5, 1e5, ByReceiver)
			if len(r.Trials) > 30 {
				t.Error(table(r))
			}
		}
	}
}

func TestAVaryingReceiverGivesAWiderInterval(t *testing.T) {
	var wider int
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		varying := func(_ int, t *Trial) {
			t.Received = min(t.Sent.Packets, uint64((0.9e5+0.2e5*random.Float64())*t.Length.Seconds()))
		}
		r := model{sender: 1e6, receiver: 1e9, disturb: varying}.search(t, Plan{})
		expectAnswer(t, r, 0.8e5, 1.1e5, ByReceiver)
		if r.Lossy.PPS > 1.01*r.Lossless.PPS {
			wider++
		}
	}
	t.Log(wider)
	if wider < 100 {
		t.Errorf("only %d intervals are wider than the precision", wider)
	}
}

func TestOneAccidentIsToldOfAndDoesNotSetTheAnswer(t *testing.T) {
	plan := Plan{Required: Load{PPS: 5e4}}
	for unlucky := 1; unlucky <= len(model{sender: 1e6, receiver: 1e5}.search(t, plan).Trials); unlucky++ {
		accident := func(number int, t *Trial) {
			if number == unlucky {
				t.Received--
			}
		}
		r := model{sender: 1e6, receiver: 1e5, disturb: accident}.search(t, plan)
		expectAnswer(t, r, 0.97e5, 1e5, ByReceiver)
		atRequired := r.Trials[unlucky-1].Asked == 5e4
		if grade, _ := r.Grade(); (grade == Green) == atRequired || (r.Shortfall() == nil) == atRequired {
			t.Errorf("%s, %v:\n%s", grade, r.Shortfall(), table(r))
		}
	}
}

func TestAReceiverThatFailsEveryOtherTrialIsHardlyEverGreen(t *testing.T) {
	for _, plan := range []Plan{{}, {Max: 1e6}, {Required: Load{PPS: 5e4}}, {Max: 5e4, Required: Load{PPS: 5e4}}} {
		plan.Length = time.Second
		var green int
		for seed := range uint64(300) {
			random := rand.New(rand.NewPCG(seed, 0))
			fickle := func(_ int, t *Trial) { t.Received -= random.Uint64N(2) }
			if grade, _ := (model{sender: 1e6, receiver: 1e5, disturb: fickle}).search(t, plan).Grade(); grade == Green {
				green++
			}
		}
		t.Logf("%d of 300 are green", green)
		if green > 9 {
			t.Errorf("too many, for a maximum of %v and a requirement of %v", plan.Max, plan.Required.PPS)
		}
	}
}

func TestATrialProvesOnlyWhatItOffered(t *testing.T) {
	halfTheTime := func(_ int, t *Trial) { t.Sent.Elapsed *= 2 }
	expectAnswer(t, model{sender: 1e6, receiver: 1e5, disturb: halfTheTime}.search(t, Plan{Max: 5e4}), 2.5e4, 2.5e4, BySender)
}

func TestAnswerIsWhatLeftDespiteFaults(t *testing.T) {
	for name, fault := range map[string]func(int, *Trial){
		"small packets dropped": func(_ int, t *Trial) {
			t.Sent.Dropped = t.Sent.Packets * 9 / 10
			t.Sent.Packets -= t.Sent.Dropped
			t.Sent.Bytes, t.Received = t.Sent.Bytes/2, t.Sent.Packets
		},
		"truncated": func(_ int, t *Trial) { t.Sent.Corrupted, t.Sent.Bytes = t.Sent.Packets, t.Sent.Bytes/2 },
	} {
		for _, plan := range []Plan{{Max: 1e4}, {Unit: Mbps, Max: 80}} {
			r := model{sender: 1e6, receiver: 1e6, disturb: fault}.search(t, plan)
			if sent := r.Trials[len(r.Trials)-1].Sent; math.Abs(r.Lossless.Mbps-40)+math.Abs(r.Lossless.PPS-sent.PPS()) > 1e-6 {
				t.Errorf("%s:\n%s", name, table(r))
			}
		}
	}
}

func TestForeignPacketsAreToldOfOrRefused(t *testing.T) {
	foreign := func(count uint64) model {
		return model{sender: 1e6, receiver: 1e5, disturb: func(_ int, t *Trial) { t.Received, t.Foreign = t.Received+count, count }}
	}
	if text := foreign(9).search(t, Plan{}).Explanation(); !strings.Contains(text, "up to 9 packets") {
		t.Error(text)
	}
	r, err := Search(t.Context(), fitted(t, Plan{}, 0), foreign(5000).measure(PPS), func(int, Trial) {})
	if err == nil || !strings.Contains(err.Error(), "hide loss") || r.Lossless != (Load{}) {
		t.Errorf("%v, %v", r.Lossless, err)
	}
}

func TestOnlyAnInterruptionKeepsTheBestRate(t *testing.T) {
	for _, interrupt := range []bool{true, false} {
		ctx, cancel := context.WithCancel(t.Context())
		measure, failure, over := model{sender: 1e6, receiver: 9e4}.measure(PPS), errors.New("no counter"), false
		r, err := Search(ctx, fitted(t, Plan{}, 0), func(ctx context.Context, order Order) (Trial, error) {
			if !over {
				over = order.Length == modelTrial
				return measure(ctx, order)
			}
			if interrupt {
				cancel()
			}
			return Trial{}, failure
		}, func(int, Trial) {})
		cancel()
		if !errors.Is(err, failure) || r.Finding() != Inconclusive || r.Limit != "" ||
			(r.Lossless.PPS > 8.9e4) != interrupt || (r.Lossy.PPS > 9e4) != interrupt {
			t.Errorf("%v:\n%s", err, table(r))
		}
	}
}

func TestTheReportShowsOnlyProofAsProof(t *testing.T) {
	m := model{sender: 1e7, receiver: 1e5, queue: 100 * time.Millisecond, stalls: 0.01, longestStall: 1,
		random: rand.New(rand.NewPCG(1, 2))}
	r := m.search(t, Plan{})
	html, err := Page{Result: r}.HTML(strings.Clone)
	rows := strings.Split(string(html), `<tr class="`)[1:]
	if err != nil || len(rows) != len(r.Trials) {
		t.Fatalf("%v\n%s", err, html)
	}
	var uneven, buffered int
	for i, trial := range r.Trials {
		switch grey := strings.HasPrefix(rows[i], "unproven"); {
		case trial.Verdict == Uneven && grey:
			uneven++
		case trial.Proves > 1.1e5 && grey:
			buffered++
		case trial.Verdict == Uneven || trial.Proves > 1.1e5 || trial.failed() != strings.HasPrefix(rows[i], "not-taken"):
			t.Error(rows[i])
		}
	}
	if uneven == 0 || buffered == 0 {
		t.Error(table(r))
	}
}

func TestTheSendersOwnLossIsNotBlamedOnTheReceiver(t *testing.T) {
	const link = 1e5 // pps
	for says, sign := range map[string]func(*Sent){
		"interface dropped": func(s *Sent) { s.InterfaceDrops = 1 },
		"fell short: tx2":   func(s *Sent) { s.Behind = []string{"tx2"} },
	} {
		narrowLink := func(_ int, t *Trial) {
			if most := uint64(link * t.Length.Seconds()); t.Sent.Packets > most {
				t.Received = min(t.Received, most)
				sign(&t.Sent)
			}
		}
		r := model{sender: 1e6, receiver: 1e9, disturb: narrowLink}.search(t, Plan{})
		expectAnswer(t, r, link/1.01, link, BySender)
		if !strings.Contains(r.Explanation(), says) || slices.ContainsFunc(r.Trials, Trial.failed) {
			t.Error(table(r))
		}
		expectAnswer(t, model{sender: 1e6, receiver: link / 2, disturb: narrowLink}.search(t, Plan{}), link/2/1.01, link/2, ByReceiver)
	}
}
