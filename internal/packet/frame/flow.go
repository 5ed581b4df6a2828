package frame

import "net/netip"

// A Flow is the source and destination that a series of datagrams share.
type Flow struct{ Src, Dst netip.AddrPort }
