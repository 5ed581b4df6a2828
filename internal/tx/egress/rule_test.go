package egress

import (
	"net/netip"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestRuleRewrites(t *testing.T) {
	for _, c := range [][3]string{
		{"239.9.0.1:7148=127.0.0.1:7300", "239.9.0.1:7148", "127.0.0.1:7300"},
		{"239.9.0.1:7148=127.0.0.1:7300", "239.9.0.1:7149", ""},
		{"239.9.0.0/24=239.9.1.0/24", "239.9.0.77:1", "239.9.1.77:1"},
		{"239.9.0.0/22=239.8.4.0/22:5", "239.9.3.77:1", "239.8.7.77:5"},
		{"239.9.0.0/24=239.9.1.0/24", "239.9.2.77:1", ""},
		{"239.9.0.0/24=[ff05::100]/120", "239.9.0.1:1", "[ff05::101]:1"},
		{":7148=:7150", "[::1]:7148", "[::1]:7150"},
		{"*=127.0.0.1", "[ff05::1]:9", "127.0.0.1:9"},
		{"*:9=::1", "192.0.2.1:9", "[::1]:9"},
		{"[ff05::1]:9=[::1]:10", "[ff05::1]:9", "[::1]:10"},
		{"ff05::/16:9=127.0.0.2", "[ff05::1]:9", "127.0.0.2:9"},
	} {
		rule, err := ParseRule(c[0])
		testenv.Must(t, err)
		if got, ok := rule.Apply(netip.MustParseAddrPort(c[1])); ok != (c[2] != "") || ok && got.String() != c[2] {
			t.Errorf("%s turns %s into %v, %v", c[0], c[1], got, ok)
		}
	}
	for _, text := range []string{"", "=", "*", "*=", "*=*", "=:1", ":0=:1", ":1=:70000", "*=10.0.0.0/8", "10.0.0.0/8=10.0.0.0/9", "a=b",
		"1.2.3=:1"} {
		if _, err := ParseRule(text); err == nil {
			t.Errorf("%q is taken", text)
		}
	}
}

func FuzzParseRule(f *testing.F) {
	f.Add("239.9.0.0/24:1=[ff05::100]/120:2")
	f.Fuzz(func(t *testing.T, text string) {
		if rule, err := ParseRule(text); err == nil {
			if got, _ := rule.Apply(netip.MustParseAddrPort("239.9.0.1:1")); !got.IsValid() || got.Port() == 0 {
				t.Fatalf("%q gives %v", text, got)
			}
		}
	})
}
