package rc

import (
	"bytes"
	"encoding/hex"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func goodTerms() *signedTerms {
	gid := netip.MustParseAddr("192.0.2.1").As16()
	return &signedTerms{
		Terms: terms{overVerbs, 16, 9014, endpoint{Addressing: roceV2, NeedsGID: 1, GID: gid, MTU: 4096, QPN: 17, PSN: 0xabcdef}},
	}
}

func encoded(t testing.TB, kind recordKind, content body) []byte {
	var record bytes.Buffer
	testenv.Must(t, writeRecord(&record, kind, content))
	return record.Bytes()
}

// The layout is frozen, and the package's comment describes it.
func TestOfferLayout(t *testing.T) {
	want := "55445052" + "01" + "03" + "0047" + "02" + "00000010" + "00002336" + "03" + "01" + "00000000000000000000ffffc0000201" +
		"0000" + "1000" + "00000011" + "00abcdef" + strings.Repeat("00", 32)
	if got := hex.EncodeToString(encoded(t, kindOffer, goodTerms())); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestEveryFieldIsChecked(t *testing.T) {
	testenv.Must(t, goodTerms().check())
	for name, spoil := range map[string]func(*terms){
		"no transport":       func(t *terms) { t.Transports = 0 },
		"unknown transport":  func(t *terms) { t.Transports = 6 },
		"QP without verbs":   func(t *terms) { t.Transports = overTCP },
		"no depth":           func(t *terms) { t.Depth = 0 },
		"too deep":           func(t *terms) { t.Depth = mostDepth + 1 },
		"too large":          func(t *terms) { t.Largest = LargestMessage + 1 },
		"addressing":         func(t *terms) { t.Endpoint.Addressing = 4 },
		"RoCE without a GID": func(t *terms) { t.Endpoint.NeedsGID = 0 },
		"needs GID":          func(t *terms) { t.Endpoint.NeedsGID = 2 },
		"zero GID":           func(t *terms) { t.Endpoint.GID = [16]byte{} },
		"multicast GID":      func(t *terms) { t.Endpoint.GID[12] = 239 },
		"LID on RoCE":        func(t *terms) { t.Endpoint.LID = 1 },
		"no LID":             func(t *terms) { t.Endpoint.Addressing = infiniBand },
		"multicast LID":      func(t *terms) { t.Endpoint.Addressing, t.Endpoint.LID = infiniBand, 0xc000 },
		"odd MTU":            func(t *terms) { t.Endpoint.MTU = 1500 },
		"large MTU":          func(t *terms) { t.Endpoint.MTU = 8192 },
		"management QP":      func(t *terms) { t.Endpoint.QPN = 1 },
		"multicast QP":       func(t *terms) { t.Endpoint.QPN = mask24 },
		"long PSN":           func(t *terms) { t.Endpoint.PSN = 1 << 24 },
	} {
		bad := goodTerms()
		spoil(&bad.Terms)
		if readRecord(bytes.NewReader(encoded(t, kindOffer, bad)), kindOffer, new(signedTerms)) == nil {
			t.Errorf("%s is accepted", name)
		}
	}
}

func TestOtherVersionsCanExplainThemselves(t *testing.T) {
	record := encoded(t, kindHello, &hello{Service: Ping})
	record[4] = 2
	if err := readRecord(bytes.NewReader(record), kindHello, new(hello)); err == nil || !strings.Contains(err.Error(), "versions 2 and 1") {
		t.Errorf("a hello of version 2 gives %v", err)
	}
	if err := readRecord(strings.NewReader("UDPR\x02\x00\x00\x03old"), kindChallenge, new(challenge)); !errors.Is(err, refusal("old")) {
		t.Errorf("a refusal of version 2 gives %v", err)
	}
}

// What is accepted must be exactly what we would have written.
func FuzzRecord(f *testing.F) {
	samples := map[recordKind]func() body{
		kindHello:     func() body { return &hello{Service: Copy} },
		kindChallenge: func() body { return &challenge{NeedsToken: 1} },
		kindOffer:     func() body { return goodTerms() },
		kindEnd:       func() body { return &endOfRun{5} },
	}
	for kind, sample := range samples {
		f.Add(encoded(f, kind, sample()))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for kind, sample := range samples {
			if content := sample(); readRecord(bytes.NewReader(data), kind, content) == nil &&
				!bytes.HasPrefix(data, encoded(t, kind, content)) {
				t.Errorf("%x is read as %+v", data, content)
			}
		}
	})
}
