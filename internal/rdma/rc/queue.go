package rc

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"

	"github.com/udpreplay/udpreplay/ibv"
)

// A Queue is an RC queue pair, with all that it rests on.
type Queue struct {
	Device *ibv.Device
	PD     *ibv.PD
	CQ     *ibv.CQ // for sends and receives
	QP     *ibv.QP
	Depth  int // as asked for, or the device's limit if that is less

	Timestamps bool  // the CQ has them
	TOS        uint8 // of its RoCE packets; set before it connects

	source  source
	psn     uint32
	regions []*ibv.MR
}

// Register registers memory until Close, and returns its key. A region that the
// caller registers with PD itself must be closed after QP, and before Close.
func (q *Queue) Register(memory []byte, access ibv.Access) (key uint32, err error) {
	region, err := q.PD.Register(memory, access)
	if err != nil {
		return 0, err
	}
	q.regions = append(q.regions, region)
	return region.Key(), nil
}

// String names the device, port and addressing: "rxe0 port 1 (RoCE v2)".
func (q *Queue) String() string { return q.source.String() }

// open makes Device and PD, for a TCP connection from that address.
func (q *Queue) open(local netip.Addr) (err error) {
	if q.source, err = findSource(local); err != nil {
		return err
	}
	if q.Device, err = ibv.Open(q.source.device); err != nil {
		return err
	}
	q.PD, err = q.Device.NewPD()
	return err
}

// create makes CQ and QP, and fills in the port, the CQ and the CQ's depth. It
// does without timestamps if need be, which a card may refuse as late as at the QP.
func (q *Queue) create(cq ibv.CQConfig, qp ibv.QPConfig) error {
	if cq.Timestamps && q.Device.Attributes().Clock != (ibv.Clock{}) && q.tryCreate(cq, qp) == nil {
		q.Timestamps = true
		return nil
	}
	cq.Timestamps = false
	return q.tryCreate(cq, qp)
}

func (q *Queue) tryCreate(cq ibv.CQConfig, qp ibv.QPConfig) (err error) {
	cq.Depth = qp.SendDepth + qp.RecvDepth
	if q.CQ, err = q.Device.NewCQ(cq); err != nil {
		return err
	}
	qp.Port, qp.SendCQ, q.psn = q.source.port.Number, q.CQ, rand.Uint32N(mask24)
	qp.PKey = q.source.pkey
	// No query tells the limit on inline bytes: irdma allows 101 or 48, and bnxt_re 96.
	for q.QP, err = q.PD.NewRCQP(qp); err != nil && qp.InlineBytes > 0; q.QP, err = q.PD.NewRCQP(qp) {
		qp.InlineBytes = max(qp.InlineBytes-16, 0)
	}
	if err != nil {
		err = errors.Join(err, q.CQ.Close())
	}
	return err
}

// The places in a queue that one request takes. On mlx5, a reliable QP's sends
// each have room for the largest operation.
const placesPerReceive, placesPerSend = 1, 4

// grant sets Depth, for a queue pair that works in one direction.
func (q *Queue) grant(depth, placesEach int) {
	limits := q.Device.Attributes()
	q.Depth = max(1, min(depth, mostDepth, limits.MaxQueueDepth/placesEach, limits.MaxCQDepth-1))
}

func (q *Queue) endpoint() endpoint {
	e := endpoint{Addressing: q.source.addressing(), GID: q.source.gid.Addr.As16(),
		MTU: uint16(q.source.port.MTU), QPN: q.QP.Number(), PSN: q.psn}
	if e.Addressing == infiniBand {
		e.LID = q.source.port.LID
	}
	if e.Addressing != infiniBand || q.source.port.NeedsGID {
		e.NeedsGID = 1
	}
	return e
}

func (q *Queue) connect(peer endpoint, peerAddress netip.Addr) error {
	path, err := q.endpoint().pathTo(peer, peerAddress)
	if err != nil {
		return err
	}
	path.LocalGIDIndex, path.TrafficClass = q.source.gid.Index, q.TOS
	return q.QP.Connect(path)
}

// pathTo refuses a RoCE peer that names any address but the one it connected
// from, or it could aim this end's packets at a third host.
func (e endpoint) pathTo(peer endpoint, peerAddress netip.Addr) (ibv.Path, error) {
	path := ibv.Path{RemoteQP: peer.QPN, LocalPSN: e.PSN, RemotePSN: peer.PSN, MTU: int(min(e.MTU, peer.MTU)), RemoteLID: peer.LID}
	if e.NeedsGID == 1 || peer.NeedsGID == 1 {
		path.RemoteGID = netip.AddrFrom16(peer.GID)
	}
	want := peerAddress.As16()
	if peerAddress.IsLoopback() {
		want = e.GID
	}
	switch {
	case e.Addressing != peer.Addressing:
		return path, fmt.Errorf("%v cannot reach %v", e.Addressing, peer.Addressing)
	case e.Addressing != infiniBand && peer.GID != want:
		return path, fmt.Errorf("the peer at %v names the GID %v (RoCE cannot pass a tunnel or NAT)", peerAddress, path.RemoteGID.Unmap())
	}
	return path, nil
}

// close releases in reverse. It is safe twice, and after a half-finished open.
func (q *Queue) close() error {
	err := q.QP.Close()
	for _, region := range q.regions {
		err = errors.Join(err, region.Close())
	}
	return errors.Join(err, q.CQ.Close(), q.PD.Close(), q.Device.Close())
}
