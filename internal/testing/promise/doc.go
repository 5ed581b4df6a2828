// Package promise holds only tests. They check that the commands, flags, JSON keys and Go names
// that each release documented are still there, and that the manual names every JSON key.
package promise
