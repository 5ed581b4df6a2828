package rc

import (
	"bytes"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

// The conversation is a ping with testToken. Its first four turns are the handshake.
func TestProofsOfReleaseAreAccepted(t *testing.T) {
	text, err := os.ReadFile(filepath.Join(testenv.Root(), "testdata", "released", "7cdc29b", "ping.hex"))
	testenv.Must(t, err)
	turns := strings.Split(string(text), "\n")
	read := func(turn int, kind recordKind, into body) {
		record, err := hex.DecodeString(strings.Fields(turns[turn])[1])
		testenv.Must(t, err)
		testenv.Must(t, readRecord(bytes.NewReader(record), kind, into))
	}
	h := handshake{token: testToken}
	var offer, answer signedTerms
	read(0, kindHello, &h.hello)
	read(1, kindChallenge, &h.challenge)
	read(2, kindOffer, &offer)
	read(3, kindAnswer, &answer)
	if h.hello.Service != Ping || offer.Terms.Largest != 16 {
		t.Errorf("a ping of 16 bytes is read as %+v and %+v", h.hello, offer.Terms)
	}
	if offer.Proof != h.prove(kindOffer, offer.Terms) || answer.Proof != h.prove(kindAnswer, answer.Terms) {
		t.Error("today's proofs differ")
	}
}
