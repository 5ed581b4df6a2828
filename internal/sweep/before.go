package sweep

import (
	"context"
	"fmt"
	"os"
	"strconv"

	"github.com/udpreplay/udpreplay/internal/sweep/counter"
)

// BeforeTrial gives a Receiver's Prepare, which runs a shell command with the trial's load in its environment.
// The command's output is dropped, since a receiver that it starts would hold on to it.
func (p *Plan) BeforeTrial(command string) func(ctx context.Context, order Order) error {
	return func(ctx context.Context, order Order) error {
		cmd := counter.Shell(ctx, command)
		cmd.Env = append(os.Environ(), p.environment(order)...)
		err := cmd.Run()
		if err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		return fmt.Errorf("--before-trial failed with %w: run it in a shell to see why", err)
	}
}

func (p *Plan) environment(order Order) (variables []string) {
	load := Load{Burst: order.Asked}
	if !p.FindsBurst {
		load = p.onePPS.times(order.Asked / p.onePPS.In(p.Unit))
	}
	for unit, name := range [...]string{PPS: "PPS", Mbps: "MBPS", Speed: "SPEED", Burst: "BURST"} {
		if value := load.In(Unit(unit)); value > 0 {
			variables = append(variables, "UDPREPLAY_"+name+"="+decimal(value, 12))
		}
	}
	return variables
}

// decimal writes a number to so many digits, without an exponent.
func decimal(value float64, digits int) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', digits, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}
