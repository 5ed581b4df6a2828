//go:build noverbs

package ibv

func resolve(map[string]*uintptr) error {
	return &Error{"load libibverbs", unsupported("this program was built without verbs"), "use a build without the noverbs tag"}
}

func invoke(uintptr, []uintptr) uintptr {
	panic("ibv: no device can be open in a build without verbs")
}
