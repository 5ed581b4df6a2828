package format_test

import (
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/payload/format"
)

func TestGoodRules(t *testing.T) {
	const texts = `spead spead:item=0x1601 spead:item=5633,step=4096 spead:item=none spead:item=1 vdif vdif:fps=1600
		codif codif:frames=800000,period=27 psr psr:attoseconds psr:attoseconds,step=5 rtp rtp:step=160
		u64be@0 u32le@12+100 u8@3 u48be@0x10+0x1000`
	for i, rule := range parse(t, texts) {
		if want := strings.Fields(texts)[i]; rule.String() != want {
			t.Errorf("%q prints as %q", want, rule)
		}
	}
}

func TestBadRules(t *testing.T) {
	for text, want := range map[string]string{
		"":                  "want spead, codif",
		"SPEAD":             "want spead, codif",
		"spead:fps=1":       `no option "fps"; it takes item, now, rate, start, step, sync, src and dst`,
		"spead:item=3":      "want the timestamp's item ID",
		"spead:step=0":      "from 1 to",
		"vdif:fps":          "from 1 to 16777216",
		"vdif:fps=16777217": "from 1 to 16777216",
		"psr:step=1":        "psr:attoseconds,step=N",
		"psr:attoseconds=1": "takes no value",
		"u32@0":             "be or le",
		"u12be@0":           "whole bytes",
		"u64be@65520":       "from 0 to 65519",
		"u64be@-1":          "@OFFSET",
		"u8@0+256":          "from 1 to 255",
		"u64be@0+":          "step:",
	} {
		if _, err := format.ParseRule(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}
