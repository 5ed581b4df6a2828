// Package splitmix has the SplitMix64 generator, any of whose outputs can be
// computed without those before it.
package splitmix

// Mix scrambles the bits of n. It is the generator's output function.
func Mix(n uint64) uint64 {
	n = (n ^ n>>30) * 0xbf58476d1ce4e5b9
	n = (n ^ n>>27) * 0x94d049bb133111eb
	return n ^ n>>31
}

// At is the generator's output after that many steps from a state.
func At(state, steps uint64) uint64 { return Mix(state + steps*0x9e3779b97f4a7c15) }
