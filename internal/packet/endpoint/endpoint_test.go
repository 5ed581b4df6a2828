package endpoint

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
)

func TestLists(t *testing.T) {
	for text, want := range map[string]string{
		"7148":                            ":7148",
		":7148 7148":                      ":7148",
		"0 0":                             ":0 :0",
		"localhost:1":                     "127.0.0.1:1",
		"[::1]:7148":                      "[::1]:7148",
		"239.1.0.254+7:7148":              "239.1.0.254+7:7148",
		"239.1.0.0+1:1 239.1.0.1+2:1":     "239.1.0.0+3:1",
		"[ff05::1]+1:1 [ff05::3+1]:1":     "[ff05::1]+3:1",
		"239.1.0.0:1 239.1.0.1:2":         "239.1.0.0:1 239.1.0.1:2",
		"[::ffff:127.0.0.1]:1":            "127.0.0.1:1",
		"127.[0].0.1:7148":                "",
		"loc[al]host:7148":                "",
		"70000":                           "",
		"-1":                              "",
		"::1:7148":                        "",
		"239.1.0.0":                       "",
		"239.1.0.0:":                      "",
		"239.1.0.300:1":                   "",
		"239.1.0.0+:1":                    "",
		"+3:1":                            "",
		"239.1.0.0+4096:1":                "",
		"239.255.255.255+1:1":             "",
		"255.255.255.255+1:1 127.0.0.1:1": "",
	} {
		endpoints, err := ParseList(t.Context(), strings.Fields(text), netip.Addr{})
		if got := FormatList(endpoints...); got != want || errors.As(err, new(SyntaxError)) != (want == "") {
			t.Errorf("%s: %q, %v; want %q", text, got, err, want)
		}
	}
}
