package ibv

import (
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"
)

// A Path says how a reliable QP reaches its peer. The two ends swap their
// numbers and addresses by other means.
type Path struct {
	RemoteQP            uint32
	LocalPSN, RemotePSN uint32 // the first packet number that each end sends; 24 bits count
	MTU                 int    // a power of two from 256 to 4096, the same at both ends

	// RemoteGID must be set where [Port.NeedsGID] is. Without it the LID alone
	// addresses the peer.
	RemoteGID     netip.Addr
	LocalGIDIndex int
	RemoteLID     uint16
	// TrafficClass goes with RemoteGID. On RoCE v2 it is the IP type of service,
	// by which a network picks its lossless class.
	TrafficClass uint8

	Retry Retry // the zero value means timeout 17, 6 retries, and endless waits for a receive
}

// Retry says when a reliable QP gives up, in the codes of ibv_modify_qp.
type Retry struct {
	Timeout  uint8 // an acknowledgement may take 4.096 µs × 2^Timeout; up to 31, and 0 is for ever
	Count    uint8 // retries after a timeout; up to 7, which soft-RoCE takes as endless
	RNRCount uint8 // retries when the peer has no receive posted; up to 7, which is endless
	RNRTimer uint8 // the pause that this end asks for when it has none; 1 is 10 µs, 12 is 640 µs, up to 31
}

// Connect joins a QP from [PD.NewRCQP] to its peer and makes it ready to send.
// Post receives first.
func (qp *QP) Connect(path Path) error {
	const (
		psnMask  = 1<<24 - 1
		hopLimit = 64
	)
	step := "connect a reliable QP on " + qp.device.name
	retry := path.Retry
	if retry == (Retry{}) {
		retry = Retry{Timeout: 17, Count: 6, RNRCount: 7, RNRTimer: 12}
	}
	mtu := int32(mtu4096)
	for mtu > mtu256 && mtuBytes(mtu) != path.MTU {
		mtu--
	}
	if mtuBytes(mtu) != path.MTU || path.RemoteQP > psnMask || path.LocalGIDIndex < 0 || path.LocalGIDIndex > 255 ||
		max(retry.Timeout, retry.RNRTimer) > 31 || max(retry.Count, retry.RNRCount) > 7 {
		return failed(step, fmt.Errorf("%w: %+v", unix.EINVAL, path))
	}

	peer := cAHAttr{dlid: path.RemoteLID, portNum: qp.port}
	if path.RemoteGID.IsValid() {
		peer.isGlobal = 1
		peer.grh.dgid, peer.grh.sgidIndex = path.RemoteGID.As16(), uint8(path.LocalGIDIndex)
		peer.grh.hopLimit, peer.grh.trafficClass = hopLimit, path.TrafficClass
	}
	err := qp.modify(transition{
		cQPAttr{qpState: qpsRTR, ahAttr: peer, pathMTU: mtu, destQPNum: path.RemoteQP,
			rqPSN: path.RemotePSN & psnMask, minRNRTimer: retry.RNRTimer},
		qpAV | qpPathMTU | qpDestQPN | qpRQPSN | qpMaxDestRdAtomic | qpMinRNRTimer,
	})
	if err == nil {
		err = qp.modify(transition{
			cQPAttr{
				qpState: qpsRTS, sqPSN: path.LocalPSN & psnMask, timeout: retry.Timeout, retryCnt: retry.Count, rnrRetry: retry.RNRCount,
			},
			qpSQPSN | qpTimeout | qpRetryCnt | qpRNRRetry | qpMaxQPRdAtomic,
		})
	}
	const unreachable = "the peer's GID must be reachable from this port's interface"
	return failed(step, err, remedy{unix.ETIMEDOUT, unreachable}, remedy{unix.ENETUNREACH, unreachable})
}
