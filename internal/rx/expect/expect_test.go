package expect

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/udpreplay/udpreplay/internal/rx/recv"
	"github.com/udpreplay/udpreplay/pcap"
)

func address(port int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, 1}), uint16(port))
}

func packet(payload string, from, to int) recv.Packet {
	return recv.Packet{Datagram: pcap.Datagram{Src: address(from), Dst: address(to), Payload: []byte(payload)}}
}

// letters makes a packet of each letter. One after a space follows a local drop.
func letters(text string) (packets []recv.Packet) {
	for i := range text {
		if text[i] != ' ' {
			p := packet(text[i:i+1], 1, 0)
			p.AfterDrop = i > 0 && text[i-1] == ' '
			packets = append(packets, p)
		}
	}
	return packets
}

// numbered deals distinct packets to that many destinations in turn.
func numbered(count, destinations int) (packets []recv.Packet) {
	for i := range count {
		packets = append(packets, packet(fmt.Sprint(i), 1, i%destinations))
	}
	return packets
}

func checker(capture []recv.Packet, passes int, addressed bool) *Checker {
	var c Capture
	for _, p := range capture {
		_ = c.Add(&pcap.Datagram{Dst: p.Dst, Payload: p.Payload})
	}
	return c.NewChecker(uint64(passes), addressed)
}

type found struct{ Missing, Duplicated, Reordered, Unexpected uint64 }

func check(capture []recv.Packet, passes int, addressed bool, received []recv.Packet) found {
	c := checker(capture, passes, addressed)
	_ = c.Add(received)
	f := c.Finish()
	return found{f.Missing, f.Duplicated, f.Reordered, f.Unexpected}
}

func TestFindings(t *testing.T) {
	for _, c := range []struct {
		capture  string
		passes   int
		received string
		want     found
	}{
		{"abcde", 1, "abcde", found{}},
		{"abcde", 1, "", found{Missing: 5}},
		{"abcde", 1, "bcd", found{Missing: 2}},
		{"abcde", 1, "acbde", found{Reordered: 1}},
		{"abcde", 1, "bcdea", found{Reordered: 1}},
		{"abcde", 1, "edcba", found{Reordered: 4}},
		{"abcdefghij", 1, "jihgfedcba", found{Reordered: 9}},
		{"abcde", 1, "abbcdea", found{Duplicated: 2}},
		{"abcde", 1, "abXde", found{Missing: 1, Unexpected: 1}},
		{"abcde", 1, "abcdeabcde", found{Duplicated: 5}},
		{"abcde", 2, "abcdeabcdeabcde", found{Duplicated: 5}},
		{"abcde", 3, "abcdeabcde", found{Missing: 5}},
		{"abcde", 2, "abcdaebcde", found{Reordered: 1}},
		{"abcde", 3, "abdeabcdeabccde", found{Missing: 1, Duplicated: 1}},
		{"abcde", 3, "abcbcdeabcde", found{Missing: 3}},
		{"abcde", 3, "abc cdeabcde", found{Missing: 4}},
		{"abcdefghij", 2, "abcdebfghijabcdefghi", found{Missing: 1, Duplicated: 1}},
		{"abc", 3, "acbabcabc", found{Reordered: 1}},
		{"abc", 3, "acbcabc", found{Missing: 2}},
		{"ab", 3, "ababab", found{}},
		{"a", 4, "aaa", found{Missing: 1}},
		{"a", 4, "aaaaa", found{Duplicated: 1}},
		{"aaaa", 3, "aaaaaaaaaaaa", found{}},
		{"aaab", 2, "aabaaab", found{Missing: 1}},
		{"aaab", 2, "aaaabaaab", found{Duplicated: 1}},
		{"aaab", 3, "aabaaaabaaab", found{Reordered: 1}},
		{"xaxbxc", 1, "xxaxbxc", found{Duplicated: 1}},
		{"xaxbxc", 1, "xxbxc", found{Missing: 1}},
		{"xaxbxc", 1, "axbxc", found{Missing: 1}},
		{"abcde", 0, "cdeabcdeab", found{}},
		{"abcde", 0, "abdeabccdeacbde", found{Missing: 1, Duplicated: 1, Reordered: 1}},
	} {
		if got := check(letters(c.capture), c.passes, false, letters(c.received)); got != c.want {
			t.Errorf("%d of %q, got %q: %+v, want %+v", c.passes, c.capture, c.received, got, c.want)
		}
	}
}

// sabotage does to a stream what the sender's flags do, to a share of it each.
func sabotage(stream []recv.Packet, share float64, random *rand.Rand) (sent []recv.Packet, did found) {
	held := map[netip.AddrPort][]recv.Packet{}
	for i, p := range stream {
		if random.Float64() < share {
			did.Missing++
			continue
		}
		if random.Float64() < share && held[p.Dst] == nil && i < len(stream)-200 {
			did.Reordered++
			held[p.Dst] = []recv.Packet{p}
			continue
		}
		if random.Float64() < share {
			did.Duplicated++
			sent = append(sent, p)
		}
		sent = append(append(sent, p), held[p.Dst]...)
		delete(held, p.Dst)
	}
	return sent, did
}

// seeded checks a property on the same inputs in every run.
func seeded(t *testing.T, runs int, property func(*rand.Rand) error) {
	for seed := range runs {
		if err := property(rand.New(rand.NewPCG(1, uint64(seed)))); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}

func TestFindsTheSendersNumbers(t *testing.T) {
	seeded(t, 300, func(random *rand.Rand) error {
		destinations := []int{1, 1, 2, 8}[random.IntN(4)]
		each := []int{5, 7, 10, 32, 150}[random.IntN(5)]
		share := []float64{0.001, 0.01, 0.05}[random.IntN(3)]
		if each < 10 {
			share = min(share, 0.01) // more, and different faults would give the same stream
		}
		capture, passes := numbered(each*destinations, destinations), 1+random.IntN(3000/each/destinations)
		sent, want := sabotage(slices.Repeat(capture, passes), share, random)
		addressed := random.IntN(2) == 0
		if random.IntN(2) == 0 && !addressed { // as with --host
			for i := range sent {
				sent[i].Dst = address(0)
			}
		}
		if got := check(capture, passes, addressed, sent); got != want {
			return fmt.Errorf("%d passes of %d x %d, share %v, addressed %v: %+v, want %+v",
				passes, destinations, each, share, addressed, got, want)
		}
		return nil
	})
}

func TestBurstsOfLossAreOnlyMissing(t *testing.T) {
	seeded(t, 300, func(random *rand.Rand) error {
		length := 3 + random.IntN(100)
		capture := numbered(length, 1)
		stream := slices.Repeat(capture, 3000/length)
		local := random.IntN(2) == 0 // this host dropped them, and knows
		var sent []recv.Packet
		for rest := stream; len(rest) > 0; {
			burst := random.IntN(3 * length)
			rest = rest[min(burst, len(rest)):]
			kept := min(lookahead+random.IntN(50), len(rest))
			if kept > 0 && (local && burst > 0 || burst%length == length-1) {
				rest[0].AfterDrop = true // nothing else tells this from a duplicate
			}
			if kept >= lookahead {
				sent = append(sent, rest[:kept]...)
			}
			rest = rest[kept:]
		}
		got, want := check(capture, 3000/length, false, sent), found{Missing: uint64(len(stream) - len(sent))}
		if !local {
			want.Reordered = got.Reordered // one burst can end just where an earlier one began
		}
		if got != want {
			return fmt.Errorf("length %d: %+v, want %+v", length, got, want)
		}
		return nil
	})
}

func TestShardsInAnyOrderAreClean(t *testing.T) {
	seeded(t, 1000, func(random *rand.Rand) error {
		length, passes, shards := 1+random.IntN(40), 1+random.IntN(30), make([][]recv.Packet, 2+random.IntN(5))
		capture, kinds := numbered(length, 1), []int{length, length, 1, 3}[random.IntN(4)]
		for i := range capture {
			if kinds < length {
				capture[i].Payload = []byte{byte(random.IntN(kinds))}
			}
		}
		flows, scheme := random.Perm(length), random.IntN(3)
		for i, p := range slices.Repeat(capture, passes) {
			shard := []int{i, i % length, flows[i%length]}[scheme] % len(shards)
			p.Src = address(shard)
			shards[shard] = append(shards[shard], p)
		}
		var sent []recv.Packet
		for len(sent) < length*passes {
			shard := &shards[random.IntN(len(shards))]
			n := min(random.IntN(1<<random.IntN(8)+1), len(*shard))
			sent, *shard = append(sent, (*shard)[:n]...), (*shard)[n:]
		}
		for _, asked := range []int{passes, 0} {
			if got := check(capture, asked, false, sent); got != (found{}) {
				return fmt.Errorf("%d of %d passes of %d (%d kinds), %d shards, scheme %d: %+v",
					asked, passes, length, kinds, len(shards), scheme, got)
			}
		}
		return nil
	})
}

func TestDestinationsAreKeptApart(t *testing.T) {
	capture := []recv.Packet{packet("a", 1, 0), packet("a", 1, 1), packet("b", 1, 0), packet("b", 1, 1)}
	received := []recv.Packet{capture[1], capture[3], capture[3], capture[0], packet("b", 1, 9)}
	if got, want := check(capture, 1, true, received), (found{Missing: 1, Duplicated: 1, Unexpected: 1}); got != want {
		t.Errorf("%+v, want %+v", got, want)
	}
	oneSilent := slices.Repeat([]recv.Packet{capture[0], capture[2]}, 10)
	if got, want := check(capture, 0, true, oneSilent), (found{Missing: 20}); got != want {
		t.Errorf("endless: %+v, want %+v", got, want)
	}
}

func TestEndlessRunSurvivesARestartedSender(t *testing.T) {
	second := letters("abcdeabdeabcde")
	for i := range second {
		second[i].Src, second[i].Time = address(2), time.Unix(2, 0)
	}
	if got, want := check(letters("abcde"), 0, false, append(letters("acdeab"), second...)), (found{Missing: 2}); got != want {
		t.Errorf("%+v, want %+v", got, want)
	}
}

func TestEndlessRunAllocatesNothing(t *testing.T) {
	capture := numbered(100, 4)
	c := checker(capture, 0, false)
	sent, _ := sabotage(slices.Repeat(capture, 20), 0.01, rand.New(rand.NewPCG(1, 1)))
	if n := testing.AllocsPerRun(20, func() { _ = c.Add(sent) }); n != 0 || c.SoFar().Missing == 0 {
		t.Errorf("%v allocations, %+v", n, c.SoFar())
	}
}
