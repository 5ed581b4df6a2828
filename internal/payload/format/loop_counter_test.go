package format_test

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/streamgen"
)

// numbered has a packet for each number, as 32 bits at offset 0.
func numbered(packets int, order binary.ByteOrder, number func(i int) int) datagrams {
	all := streamgen.Counter{}.Datagrams(packets)
	for i, d := range all {
		order.PutUint32(d.Payload, uint32(number(i)))
		clear(d.Payload[4:8])
	}
	return all
}

func TestACounterUnderOtherBitsNeedsItsWidth(t *testing.T) {
	for place, order := range map[string]binary.ByteOrder{"u32le@0": binary.LittleEndian, "u32be@0": binary.BigEndian} {
		live := numbered(600, order, func(i int) int { return 0x9000 | (3000+32*i)%4096 })
		for _, packets := range []int{50, 200} { // less than a round, and more
			expectRefusal(t, place, live[:packets], "wraps at 12 bits, from 40952 to 36888; pass "+place+":bits=12")
			expectPayloads(t, looped(t, plan(t, place+":bits=12", live[:packets]), live[:packets], 3), live[:3*packets])
		}
	}
}

func TestACounterThatWrapsAtAnotherNumberIsRefused(t *testing.T) {
	capture := numbered(100, binary.BigEndian, func(i int) int { return (35000 + 20*i) % 36000 })
	expectRefusal(t, "u32be@0", capture, "starts again, from 35980 to 0")
	// In 16 bits, the same fall looks like a rise.
	capture = numbered(900, binary.LittleEndian, func(i int) int { return (35000 + 2391*i/10) % 36000 })
	expectRefusal(t, "u16le@0", capture, "uneven steps")
}

func TestOneVeryLatePacketIsNoWrap(t *testing.T) {
	all := streamgen.Counter{}.Datagrams(40)
	expectSteps(t, plan(t, "u64be@0", slices.Concat(all[:2], all[3:38], all[2:3], all[38:])), "each pass adds 40")
}

func TestStepsThatAreRoundedCountAsEqual(t *testing.T) {
	for _, hundredths := range []int{55296, 132760, 132710} {
		live := numbered(600, binary.LittleEndian, func(i int) int { return 1e8 + i*hundredths/100 })
		capture := without(live[:200], 50)
		sent := looped(t, plan(t, "u32le@0", capture), capture, 2)
		step := int(binary.LittleEndian.Uint32(sent[199].Payload) - binary.LittleEndian.Uint32(sent[198].Payload))
		if step != (hundredths+50)/100 {
			t.Errorf("steps of %d hundredths give %d at the seam", hundredths, step)
		}
	}
}
