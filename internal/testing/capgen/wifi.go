package capgen

import "slices"

// LinkWiFi is the link type of WiFi.
const LinkWiFi = 105

// WiFi describes an 802.11 data frame.
type WiFi struct {
	QoS, FourAddresses, HTControl, Protected bool
	Padded                                   bool // the header, to a word
}

var wifiLinks = []Link{
	{"wifi", LinkWiFi, func(p []byte) []byte { return WiFi{}.Frame(p) }},
	{"wifi-longest-header", LinkWiFi, func(p []byte) []byte { return WiFi{QoS: true, FourAddresses: true, HTControl: true}.Frame(p) }},
	{"radiotap", 127, func(p []byte) []byte { return Radiotap(0x20, WiFi{QoS: true, Padded: true}.Frame(p)) }},
	{"radiotap-fcs", 127, func(p []byte) []byte { return Radiotap(0x10, withFCS(WiFi{QoS: true}.Frame(p))) }},
	{"ppi", 192, func(p []byte) []byte { return append(appendWords(nil, le, 8<<16, LinkWiFi), WiFi{}.Frame(p)...) }},
}

// Frame wraps an IP packet, or several as an A-MSDU, which needs QoS.
func (w WiFi) Frame(packets ...[]byte) []byte {
	address := []byte{2, 0, 0, 0, 0, 1}
	control := 0x0108 | bitIf(w.QoS, 0x80) | bitIf(w.FourAddresses, 0x0200) | bitIf(w.Protected, 0x4000) | bitIf(w.HTControl, 0x8000)
	frame := slices.Concat(le.AppendUint16(nil, control), []byte{0, 0}, address, address, address, []byte{0x10, 0})
	if w.FourAddresses {
		frame = append(frame, address...)
	}
	if w.QoS {
		frame = le.AppendUint16(frame, bitIf(len(packets) > 1, 0x80))
	}
	if w.HTControl {
		frame = append(frame, 0, 0, 0, 0)
	}
	if w.Padded {
		frame = padded(frame)
	}
	if len(packets) == 1 {
		return append(frame, snap(packets[0])...)
	}
	var body []byte
	for _, packet := range packets {
		body = slices.Concat(padded(body), address, address, be.AppendUint16(nil, uint16(8+len(packet))), snap(packet))
	}
	return append(frame, body...)
}

// Radiotap puts a header with two words of presence, a timer and these flags before a frame.
func Radiotap(flags byte, frame []byte) []byte {
	return slices.Concat(appendWords(nil, le, 25<<16, 1<<31|3, 0, 0, 0x40404040, 0x40404040), []byte{flags}, frame)
}
