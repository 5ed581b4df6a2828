// Package promise holds only tests. They hold the exported Go API, the flags and
// the JSON keys to docs/promise.txt, to which `make promise` adds what is new.
package promise
