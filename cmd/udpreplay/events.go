package main

import (
	"errors"
	"slices"
	"strconv"
)

// A jsonValue is --json, which is a switch that also takes =events.
type jsonValue struct{ out *console }

func (jsonValue) String() string { return "false" }
func (jsonValue) Type() string   { return "bool" }

func (v jsonValue) Set(text string) error {
	on, err := strconv.ParseBool(text)
	v.out.json, v.out.events = on || text == "events", text == "events"
	if err != nil && !v.out.events {
		return errors.New("want --json or --json=events")
	}
	return nil
}

// askedForEvents is for a command line that could not be read as far as that flag.
func askedForEvents(args []string) bool {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	return slices.Contains(args, "--json=events")
}

// A readyEvent says that a command listens, or is about to send.
type readyEvent struct {
	Type      string   `json:"type"`
	Endpoints []string `json:"endpoints"`
	Metrics   string   `json:"metrics,omitempty"`
}

func (c *console) printReady(endpoints []string, metrics string) {
	if c.events {
		c.printJSON(readyEvent{"ready", append([]string{}, endpoints...), metrics})
	}
}

type errorEvent struct {
	Type   string `json:"type"`
	Error  string `json:"error"`
	Status int    `json:"status"`
}

func (c *console) printError(err error, status int) {
	if c.events {
		c.printJSON(errorEvent{"error", err.Error(), status})
	}
}
