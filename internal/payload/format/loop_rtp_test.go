package format_test

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
)

// onLeg sends datagrams from a host of their own to a port of their own.
func onLeg(leg int, all datagrams) datagrams {
	all = slices.Clone(all)
	for i := range all {
		all[i].Src = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 1, byte(leg)}), all[i].Src.Port())
		all[i].Dst = netip.AddrPortFrom(all[i].Dst.Addr(), uint16(9000+leg))
	}
	return all
}

func ofLeg(leg int, all datagrams) datagrams {
	return slices.DeleteFunc(slices.Clone(all), func(d datagram) bool { return int(d.Dst.Port()) != 9000+leg })
}

// inTimeOrder merges parts of streams as one capture would hold them.
func inTimeOrder(parts ...datagrams) datagrams {
	all := slices.Concat(parts...)
	slices.SortStableFunc(all, func(a, b datagram) int { return a.Time.Compare(b.Time) })
	return all
}

func TestRedundantCopiesAdvanceAlike(t *testing.T) {
	for _, s := range []sample{
		{rule: "rtp", sender: streamgen.RTP{FirstNumber: 65500}},
		{rule: "rtp", sender: streamgen.ST2110{Interlaced: true, PacketsPerPicture: 2, FirstNumber: 65500}},
		{rule: "mpegts", sender: streamgen.MPEGTS{}},
		{rule: "mpegts", sender: streamgen.MPEGTS{InRTP: true}},
		{rule: "u64be@0", sender: streamgen.Counter{Stride: 3}},
		{rule: "u8@0", sender: streamgen.Counter{Width: 1, Stride: 7}},
		{rule: messageRule, sender: streamgen.Messages{Counts: []uint16{7}}},
		{rule: "spead", sender: streamgen.SPEAD{}},
		{rule: "vdif:fps=50", sender: streamgen.VDIF{FPS: 50, VTP: true}},
		{rule: "vita49", sender: streamgen.VITA49{}},
		{rule: "codif", sender: streamgen.CODIF{}},
		{rule: "psr:attoseconds", sender: streamgen.PSR{}},
	} {
		rule := s.rule
		live, n := s.sender.Datagrams(130), len(s.sender.Datagrams(40))
		t.Run(rule, rapid.MakeCheck(func(t *rapid.T) {
			part := func(leg int) datagrams { return onLeg(leg, live[upTo(t, 9, "from")-1:n+1-upTo(t, 9, "to")]) }
			capture := inTimeOrder(part(0), part(1))
			sent := looped(t, plan(t, rule, capture), capture, 3)
			first := ofLeg(0, sent)
			expectPayloads(t, ofLeg(1, sent), first)
			from := slices.IndexFunc(live, func(d datagram) bool { return d.Time.Equal(first[0].Time) })
			if len(first) < 3*(n-24) {
				t.Fatalf("a pass keeps %d of %d datagrams", len(first)/3, n)
			}
			expectPayloads(t, first, live[from:from+len(first)])
		}))
	}
}

func TestACopyThatFailsKeepsTheStepOfTheOther(t *testing.T) {
	live := streamgen.RTP{}.Datagrams(200)
	capture := inTimeOrder(onLeg(0, live[:100]), onLeg(1, live[:30]))
	p := plan(t, "rtp", capture)
	sent := looped(t, p, capture, 2)
	expectPayloads(t, ofLeg(0, sent), live)
	expectPayloads(t, ofLeg(1, sent), slices.Concat(live[:30], live[100:130]))
	expectSteps(t, p, "has a gap in each pass")
}

func TestASlowerCounterWithTheSamePayloadsIsNoCopy(t *testing.T) {
	live := streamgen.Counter{}.Datagrams(200)
	slow := onLeg(1, live[:50])
	for i := range slow {
		slow[i].Time = live[2*i].Time
	}
	capture := inTimeOrder(onLeg(0, live[:100]), slow)
	sent := looped(t, plan(t, "u64be@0", capture), capture, 2)
	expectPayloads(t, ofLeg(0, sent), live)
	expectPayloads(t, ofLeg(1, sent), live[:100])
}

func TestFeedsThatPackTheirMessagesDifferentlyGetOneStep(t *testing.T) {
	a, b := streamgen.Messages{Counts: []uint16{4, 2, 2}}, streamgen.Messages{Counts: []uint16{4, 1, 3}}
	capture := inTimeOrder(onLeg(0, a.Datagrams(20)), onLeg(1, b.Datagrams(20)[:59]))
	sent := looped(t, plan(t, messageRule, capture), capture, 2)
	expectPayloads(t, ofLeg(0, sent), a.Datagrams(40))
	expectPayloads(t, ofLeg(1, sent), without(b.Datagrams(40), 59, 119))
}

func TestAPassOfST2110HoldsWholeFrames(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := streamgen.ST2110{Essence: streamgen.Essence(upTo(t, 3, "essence") - 1), Interlaced: coin(t, "interlaced"),
			PacketsPerPicture: upTo(t, 5, "packets"), FirstNumber: uint32(nearWrap(t, 3, "number")),
			FirstTimestamp: uint32(nearWrap(t, 3003, "timestamp")), Extension: coin(t, "extension")}
		frame, frames := len(v.Datagrams(1)), 3+upTo(t, 40, "frames")
		from, to := upTo(t, frame, "from")-1, frames*frame+1-upTo(t, frame, "to")
		live := v.Datagrams(4 * frames)
		first, end := (from+frame-1)/frame*frame, to/frame*frame
		capture := live[from:to]
		expectPayloads(t, looped(t, plan(t, "rtp", capture), capture, 3), live[first:first+3*(end-first)])
	})
}

func TestLessThanAFrameOfST2110IsRefused(t *testing.T) {
	capture := streamgen.ST2110{Interlaced: true, PacketsPerPicture: 9}.Datagrams(2)[3:30]
	expectRefusal(t, "rtp", capture, "no whole frame")
}

func TestUpperHalvesThatTheSenderLeavesAreLeft(t *testing.T) {
	live := streamgen.ST2110{PacketsPerPicture: 4, FirstNumber: 65530}.Datagrams(20_000)
	for _, d := range live {
		clear(d.Payload[12:14])
	}
	expectPayloads(t, looped(t, plan(t, "rtp", live[:4000]), live[:4000], 20), live)
}

func TestOtherRTPPayloadsAreNotTrimmed(t *testing.T) {
	capture := streamgen.RTP{PacketsPerFrame: 5}.Datagrams(10)[2:47]
	sent := looped(t, plan(t, "rtp", capture), capture, 2)
	if len(sent) != 2*len(capture) || !slices.Equal(sent[len(capture)].Payload[8:], capture[0].Payload[8:]) {
		t.Errorf("%d datagrams were sent, and the second pass begins %x", len(sent), sent[len(sent)/2].Payload)
	}
}

func TestStreamsBesideVideoAreTrimmedToItsFrames(t *testing.T) {
	video := streamgen.ST2110{PacketsPerPicture: 10}.Datagrams(30)
	data := streamgen.ST2110{Essence: streamgen.Ancillary, SSRC: 2}.Datagrams(30)
	sound := streamgen.RTP{TimestampStep: 1001}.Datagrams(90)
	capture := inTimeOrder(onLeg(0, video[:95]), onLeg(1, data[:10]), onLeg(2, sound[:29]))
	sent := looped(t, plan(t, "rtp:rate=90000", capture), capture, 3)
	expectPayloads(t, ofLeg(0, sent), video[:270])
	expectPayloads(t, ofLeg(1, sent), data[:27])
	expectPayloads(t, ofLeg(2, sent), sound[:81])
}

func TestRetransmissionsFollowTheirStream(t *testing.T) {
	for rule, sender := range map[string]streamgen.Sender{
		"rtp": streamgen.RTP{FirstNumber: 65500}, "mpegts": streamgen.MPEGTS{InRTP: true},
	} {
		live := sender.Datagrams(201)
		again := func(i int) datagrams {
			d := live[i]
			d.Payload = slices.Clone(d.Payload)
			d.Payload[11] |= 1
			return datagrams{d}
		}
		pass := func(n int) datagrams {
			return slices.Concat(live[n+1:n+20], again(n+15), live[n+20:n+101], again(n+98), again(n+97))
		}
		// The first repeats a packet from before the capture.
		capture := slices.Concat(again(0), pass(0))
		expectPayloads(t, looped(t, plan(t, rule, capture), capture, 2), slices.Concat(pass(0), pass(100)))
	}
}

func TestRepairPacketsThatCannotFollowAreLeftOut(t *testing.T) {
	be := binary.BigEndian
	fec := func(number int, first datagram) datagram {
		header := be.AppendUint16([]byte{0x80, 96}, uint16(number))
		header = slices.Concat(header, make([]byte, 8), first.Payload[2:4], []byte{0, 0, 0x80, 0, 0, 0, 1, 2, 3, 4, 0x40, 1, 4, 0})
		first.Dst, first.Payload = netip.AddrPortFrom(first.Dst.Addr(), first.Dst.Port()+4), append(header, first.Payload[12:]...)
		return first
	}
	rtx := func(number int, lost datagram) datagram {
		header := be.AppendUint32(append(be.AppendUint16([]byte{0x80, 97}, uint16(number)), lost.Payload[4:8]...), 77)
		lost.Payload = slices.Concat(header, lost.Payload[2:4], lost.Payload[12:])
		return lost
	}
	for _, c := range []struct {
		rule, kind string
		sender     streamgen.Sender
		repair     func(int, datagram) datagram
	}{
		{"rtp", "FEC", streamgen.RTP{}, fec},
		{"mpegts", "FEC", streamgen.MPEGTS{InRTP: true}, fec},
		{"rtp", "retransmissions", streamgen.RTP{FirstNumber: 9}, rtx},
	} {
		live := c.sender.Datagrams(80)
		var capture datagrams
		for row := range 10 {
			capture = append(append(capture, live[4*row:4*row+4]...), c.repair(row, live[4*row]))
		}
		p := plan(t, c.rule, capture)
		expectPayloads(t, looped(t, p, capture, 2), live)
		expectSteps(t, p, "left out: 10 datagrams of "+c.kind)
	}
}

func TestSoundInPacketsOfSeveralLengthsIsTrimmedToTheVideo(t *testing.T) {
	video, sound := streamgen.ST2110{PacketsPerPicture: 10}.Datagrams(30), streamgen.RTP{}.Datagrams(90)
	for i, d := range sound {
		binary.BigEndian.PutUint32(d.Payload[4:], uint32(i/3*3003+i%3*1100))
	}
	capture := inTimeOrder(onLeg(0, video[:95]), onLeg(1, sound[:31]))
	sent := looped(t, plan(t, "rtp:rate=90000", capture), capture, 3)
	expectPayloads(t, ofLeg(0, sent), video[:270])
	expectPayloads(t, ofLeg(1, sent), sound[:81])
}

// FuzzDamagedMedia changes bytes of two copies of a stream. Each five bytes of damage name a
// datagram, an offset in two, a value, and a length to cut it to, unless that is even.
func FuzzDamagedMedia(f *testing.F) {
	senders := []sample{
		{rule: "rtp", sender: streamgen.ST2110{Interlaced: true, PacketsPerPicture: 2}},
		{rule: "rtp", sender: streamgen.ST2110{Essence: streamgen.JPEGXS, PacketsPerPicture: 2, Extension: true}},
		{rule: "rtp", sender: streamgen.ST2110{Essence: streamgen.Ancillary}},
		{rule: "mpegts", sender: streamgen.MPEGTS{InRTP: true, FrameTicks: 8000}},
		{rule: "mpegts", sender: streamgen.MPEGTS{FrameTicks: 8000}},
		{rule: "u16be@0", sender: streamgen.Counter{Width: 2, Stride: 100}},
		{rule: messageRule, sender: streamgen.Messages{Counts: []uint16{0, 3}}},
	}
	for i := range senders {
		f.Add(uint8(i), []byte{1, 0, 3, 200, 0, 9, 0, 11, 1, 0, 4, 0, 0, 0xb0, 15})
	}
	f.Fuzz(func(t *testing.T, kind uint8, damage []byte) {
		s := senders[int(kind)%len(senders)]
		capture := inTimeOrder(onLeg(0, s.sender.Datagrams(6)), onLeg(1, s.sender.Datagrams(7)[1:]))
		for ; len(damage) >= 5; damage = damage[5:] {
			d := &capture[int(damage[0])%len(capture)]
			d.Payload[(int(damage[1])*188+int(damage[2]))%len(d.Payload)] = damage[3]
			if damage[4]%2 == 1 {
				d.Payload = d.Payload[:min(int(damage[4]), len(d.Payload))]
			}
		}
		if p, err := tryPlan(t, s.rule, capture); err == nil {
			looped(t, p, capture, 2) // it checks the checksums
		}
	})
}
