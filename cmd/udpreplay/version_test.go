package main

import "testing"

func TestVersionOfFollowsGoModules(t *testing.T) {
	const commit = "1700000000,0123456789abcdef0123456789abcdef01234567,"
	for stamp, want := range map[string]string{
		commit:                               "v0.0.0-20231114221320-0123456789ab",
		commit + ",dirty":                    "v0.0.0-20231114221320-0123456789ab+dirty",
		commit + "v1.2.3":                    "v1.2.3",
		commit + "v1.2.3,dirty":              "v1.2.3+dirty",
		commit + "v1.2.9-4-g0123456":         "v1.2.10-0.20231114221320-0123456789ab",
		commit + "v1.2.3-rc.1":               "v1.2.3-rc.1",
		commit + "v1.2.3-rc.1-4-g0123456":    "v1.2.3-rc.1.0.20231114221320-0123456789ab",
		commit + "%(describe:tags,match=v*)": "v0.0.0-20231114221320-0123456789ab", // from an old git
		"":                                   "",
		",dirty":                             "",
	} {
		if got := versionOf(stamp); got != want {
			t.Errorf("%q gives %q, want %q", stamp, got, want)
		}
	}
}
