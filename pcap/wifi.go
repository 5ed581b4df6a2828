package pcap

// unwrapWiFi takes an 802.11 frame. If that holds several packets, it returns them as an aggregate.
func unwrapWiFi(frame []byte) ([]byte, reason) {
	const (
		versionAndType, isData, hasNoData, hasQoS                = 0x0f, 0x08, 0x40, 0x80 // byte 0
		bothDirections, moreFragments, isProtected, hasHTControl = 0x03, 0x04, 0x40, 0x80 // byte 1
		isAggregate                                              = 0x80
	)
	if len(frame) > 0 && (frame[0]&versionAndType != isData || frame[0]&hasNoData != 0) {
		return nil, notUDP
	}
	size := 24
	if len(frame) < size {
		return nil, tooShort
	} else if frame[1]&bothDirections == bothDirections {
		size += 6
	}
	body, result := 0, accepted // body is where SNAP begins, after the header
	if frame[0]&hasQoS != 0 {
		if len(frame) > size && frame[size]&isAggregate != 0 {
			body, result = ethernetHeaderSize, aggregate
		}
		size += 2
		if frame[1]&hasHTControl != 0 {
			size += 4
		}
	}
	if frame[1]&moreFragments != 0 || frame[22]&0x0f != 0 {
		return nil, incompleteFragments
	}
	// Some drivers pad the header to a word, and some leave the flag on frames that they have decrypted.
	for _, start := range [...]int{size, (size + 3) &^ 3} {
		switch {
		case !beginsLikeSNAP(after(frame, start+body)):
		case result == aggregate && len(frame) > start+body:
			return frame[start:], aggregate
		default:
			return unwrapSNAP(after(frame, start+body))
		}
	}
	// In a mesh, a control field comes first. Its first byte says how many more addresses it has.
	if frame[0]&hasQoS != 0 && len(frame) > size && frame[size] <= 2 {
		if snap := after(frame, size+6+6*int(frame[size])); beginsLikeSNAP(snap) {
			return unwrapSNAP(snap)
		}
	}
	if frame[1]&isProtected != 0 {
		return nil, encrypted
	}
	return nil, notUDP
}

// nextSubframe cuts the first packet from an aggregate (an A-MSDU). The rest is nil after the last.
func nextSubframe(data []byte) (snap, rest []byte) {
	end := ethernetHeaderSize + int(be.Uint16(data[12:]))
	rest = after(data, (end+3)&^3)
	if len(rest) <= ethernetHeaderSize { // perhaps an FCS
		rest = nil
	}
	return data[ethernetHeaderSize:min(end, len(data))], rest
}

// radiotapHasBadFCS looks for the flags, which only a timer can precede.
func radiotapHasBadFCS(header []byte) bool {
	const hasTimer, hasFlags, moreWords, badFCS = 1, 2, 1 << 31, 0x40
	present, at := le.Uint32(header[4:]), 8
	for word := present; word&moreWords != 0 && at+4 <= len(header); at += 4 {
		word = le.Uint32(header[at:])
	}
	if present&hasTimer != 0 {
		at = (at+7)&^7 + 8
	}
	return present&hasFlags != 0 && at < len(header) && header[at]&badFCS != 0
}
