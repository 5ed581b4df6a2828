package main

import (
	"errors"
	"fmt"
	"strconv"
	"syscall"
)

const (
	exitFailed    = 1
	exitUsage     = 2
	exitFellShort = 3
	exitSignalled = 128 // plus the signal's number
)

// exitStatuses explains them, for the man page and the manual.
var exitStatuses = []struct{ status, meaning string }{
	{"0", "Success. This includes an endless run that a signal ended."},
	{strconv.Itoa(exitFailed), "Failure. A run that had started still prints its totals."},
	{strconv.Itoa(exitUsage), "Wrong usage. Nothing was sent."},
	{strconv.Itoa(exitFellShort), "The command ran, but a check failed: " +
		"a replay that lost packets or whose rate was out of reach, --strict, a check of recv, " +
		"or a sweep that found no rate or less than the required one."},
	{strconv.Itoa(exitSignalled) + " + N", "Signal N (SIGINT, SIGTERM or SIGHUP) ended the run early, with its totals. " +
		"A second SIGINT or SIGTERM ends it at once. Under nohup, SIGHUP is ignored. " +
		"Output that nothing reads is dropped 5 s after the signal."},
	{strconv.Itoa(exitSignalled + int(syscall.SIGPIPE)),
		"Standard output was closed, which ends the run like a signal. " +
			"serve, and recv with --write or --metrics, first run to their usual end."},
}

// A usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// A shortfall says that the command ran, but a check that was asked for failed.
type shortfall struct{ error }

// exitStatus prints what an action's error has to say, and classifies it.
func exitStatus(out *console, err error) int {
	var stop interruption
	switch {
	case err == nil:
		return 0
	case errors.As(err, &stop):
		return exitSignalled + int(stop.signal)
	}
	status := exitFailed
	if errors.As(err, new(usageError)) {
		status = exitUsage
	} else if errors.As(err, new(shortfall)) {
		status = exitFellShort
	}
	out.warnf("%v", err)
	out.printError(err, status)
	return status
}
