// Package setting has errors that name the fields of a Config, so that a command can name its flags instead.
package setting

import (
	"regexp"
)

// An Error says which fields make no sense.
type Error struct {
	Kind error  // what it matches
	Text string // with the names of fields in braces
}

var fieldInText = regexp.MustCompile(`\{\w+\}`)

// Explain gives the message with other names for the fields, such as those of a program's flags.
func (e *Error) Explain(name func(field string) string) string {
	return fieldInText.ReplaceAllStringFunc(e.Text, func(braced string) string { return name(braced[1 : len(braced)-1]) })
}

func (e *Error) Error() string {
	return e.Kind.Error() + ": " + e.Explain(func(field string) string { return field })
}

// Unwrap returns Kind.
func (e *Error) Unwrap() error { return e.Kind }
