package main

import (
	"os"

	"github.com/spf13/pflag"
)

// A typedFlag is one use of a flag on the command line.
type typedFlag struct {
	*pflag.Flag
	value string
}

// typed lists the flags of this process's command line in their order, with their values as they were typed.
func (f *flagSet) typed() (all []typedFlag) {
	again := pflag.NewFlagSet("", pflag.ContinueOnError)
	again.AddFlagSet(f.all)
	_ = again.ParseAll(os.Args[1:], func(flag *pflag.Flag, value string) error { // it has been parsed once
		all = append(all, typedFlag{flag, value})
		return nil
	})
	return all
}

// words spells it in its long form.
func (t typedFlag) words() []string {
	switch t.NoOptDefVal {
	case "":
		return []string{"--" + t.Name, t.value}
	case t.value:
		return []string{"--" + t.Name}
	}
	return []string{"--" + t.Name + "=" + t.value}
}
