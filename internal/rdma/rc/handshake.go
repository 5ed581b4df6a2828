package rc

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// handshakeTime bounds each end's whole handshake. Tests shorten it.
var handshakeTime = 10 * time.Second

// A handshake is one end's state while the two meet: hello and challenge, then
// offer and answer.
type handshake struct {
	tcp       *net.TCPConn
	token     []byte // empty for none
	hello     hello
	challenge challenge
	offer     terms
}

// dial opens the TCP connection.
func dial(ctx context.Context, address string, service Service, token []byte) (*handshake, error) {
	conn, err := (&net.Dialer{Timeout: handshakeTime}).DialContext(ctx, "tcp", address)
	if op := new(net.OpError); errors.As(err, &op) {
		err = op.Err // the caller names the address
	}
	if errors.Is(err, unix.ECONNREFUSED) {
		return nil, fmt.Errorf("%w (start %s there first)", unix.ECONNREFUSED, service.server())
	}
	if err != nil {
		return nil, err
	}
	h := &handshake{tcp: conn.(*net.TCPConn), token: token, hello: hello{Service: service}}
	rand.Read(h.hello.Nonce[:])
	return h, nil
}

func (s Service) server() string {
	if s == frames {
		return "udpreplay recv --rdma"
	}
	return "udpreplay serve"
}

// propose is the client's side. It returns the server's answer.
func (h *handshake) propose(ctx context.Context, offer terms) (answer terms, err error) {
	h.offer = offer
	err = h.bounded(ctx, func() error {
		if err := writeRecord(h.tcp, kindHello, &h.hello); err != nil {
			return err
		}
		if err := readRecord(h.tcp, kindChallenge, &h.challenge); err != nil {
			return err
		}
		switch needed, have := h.challenge.NeedsToken == 1, len(h.token) > 0; {
		case needed && !have && h.hello.Service != frames:
			return errors.New("the server wants a token (give --token-file)")
		case have && !needed:
			return errors.New("the server has no token, so it cannot prove who it is (give --token-file at both ends, or at neither)")
		}
		if err := h.writeTerms(kindOffer, offer); err != nil {
			return err
		}
		if answer, err = h.readTerms(kindAnswer); err != nil {
			return err
		}
		if answer.Transports != offer.Transports&overTCP && answer.Transports != offer.Transports&overVerbs {
			return errors.New("the server chose no transport that was offered")
		}
		return nil
	})
	return answer, err
}

// await is the server's side, up to the offer.
func (h *handshake) await(ctx context.Context, wanted func(Service) error) error {
	return h.bounded(ctx, func() (err error) {
		if err := readRecord(h.tcp, kindHello, &h.hello); err != nil {
			return err
		}
		if err := wanted(h.hello.Service); err != nil {
			return err
		}
		if len(h.token) > 0 {
			h.challenge.NeedsToken = 1
		}
		rand.Read(h.challenge.Nonce[:])
		if err := writeRecord(h.tcp, kindChallenge, &h.challenge); err != nil {
			return err
		}
		h.offer, err = h.readTerms(kindOffer)
		return err
	})
}

func (h *handshake) answer(ctx context.Context, answer terms) error {
	return h.bounded(ctx, func() error { return h.writeTerms(kindAnswer, answer) })
}

// refuse tells the peer why, if it still listens, and closes the connection.
func (h *handshake) refuse(reason error) {
	_ = h.tcp.SetDeadline(time.Now().Add(time.Second))
	_ = writeRefusal(h.tcp, reason)
	_ = h.tcp.Close()
}

// bounded runs an exchange under the deadline and ctx.
func (h *handshake) bounded(ctx context.Context, exchange func() error) error {
	_ = h.tcp.SetDeadline(time.Now().Add(handshakeTime)) // if it is closed, the exchange fails
	stop := context.AfterFunc(ctx, func() { _ = h.tcp.Close() })
	err := exchange()
	if !stop() {
		return context.Cause(ctx)
	}
	_ = h.tcp.SetDeadline(time.Time{})
	return plainly(err)
}

func (h *handshake) writeTerms(kind recordKind, t terms) error {
	return writeRecord(h.tcp, kind, &signedTerms{t, h.prove(kind, t)})
}

func (h *handshake) readTerms(kind recordKind) (terms, error) {
	var signed signedTerms
	if err := readRecord(h.tcp, kind, &signed); err != nil {
		return terms{}, err
	}
	if want := h.prove(kind, signed.Terms); !hmac.Equal(signed.Proof[:], want[:]) {
		return terms{}, errors.New("the tokens differ (give the same --token-file at both ends)")
	}
	return signed.Terms, nil
}

// prove covers both nonces, so that a proof is of no use on another connection,
// and the kind, so that it cannot be reflected.
func (h *handshake) prove(kind recordKind, t terms) proof {
	if len(h.token) == 0 {
		return proof{}
	}
	mac := hmac.New(sha256.New, h.token)
	_ = binary.Write(mac, binary.BigEndian, struct { // a hash takes all, and the size is fixed
		Version   uint8
		Kind      recordKind
		Hello     hello
		Challenge challenge
		Terms     terms
	}{version, kind, h.hello, h.challenge, t})
	return proof(mac.Sum(nil))
}

func (h *handshake) local() netip.Addr  { return endOf(h.tcp.LocalAddr()).Addr() }
func (h *handshake) remote() netip.Addr { return endOf(h.tcp.RemoteAddr()).Addr() }
