// The sending half of a raw-packet QP: frames leave through a packet socket.
#include "fake.h"
#include <linux/if_packet.h>
#include <sys/socket.h>

enum { FRAMES_AT_ONCE = 16, UNATTACHED_MTU = 9000, FULL_SOCKET_PAUSE_NS = 50000 };

int open_raw(struct qp *qp)
{
	static uint32_t next_number = 0x100;
	if (qp->device->raw_errno || qp->device->infiniband)
		return qp->device->raw_errno ?: EOPNOTSUPP;
	struct sockaddr_ll link = {AF_PACKET, .sll_ifindex = if_nametoindex(qp->device->interface)};
	int out = -1;
	if (link.sll_ifindex && !nic.null) {
		// Like a real raw-packet QP, this gives EPERM without CAP_NET_RAW.
		if ((out = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) < 0)
			return errno;
		REQUIRE(bind(out, (struct sockaddr *)&link, sizeof link) == 0, "bind to %s: %m", qp->device->interface);
	}
	qp->raw = malloc(sizeof *qp->raw);
	*qp->raw = (struct raw){.out = out, .in = -1, .mtu = interface_mtu(qp->device) ?: UNATTACHED_MTU};
	qp->ibv.qp_num = next_number++;
	return 0;
}

void close_raw(struct qp *qp)
{
	close_receive_ring(qp->raw);
	if (qp->raw->out >= 0)
		close(qp->raw->out);
}

// transmit returns false if the socket is full. As on a real card, a frame that
// a dead link swallows still succeeds.
static bool transmit(struct qp *qp, const struct ibv_sge *frame)
{
	bool lost = qp->device->port_down;
	if (!lost && qp->raw->out >= 0 && send(qp->raw->out, (void *)frame->addr, frame->length, 0) < 0) {
		if (errno == EAGAIN)
			return false;
		REQUIRE(errno != EFAULT, "memory unmapped while in flight");
		REQUIRE(errno == ENETDOWN || errno == ENOBUFS || errno == ENXIO, "send %u bytes on %s: %m", frame->length, qp->device->interface);
		lost = true;
	}
	count(lost ? Lost : Frames, 1);
	count(Bytes, lost ? 0 : frame->length);
	return true;
}

void send_frames(struct qp *qp, struct wait *wait)
{
	struct raw *raw = qp->raw;
	uint64_t time = now();
	for (int sent = 0; qp->sends.done < qp->sends.head && !qp->stalled; sent++) {
		struct request *request = request_at(&qp->sends, qp->sends.done);
		// The limit runs on its own schedule, so this thread's lateness does not lower the rate.
		uint64_t due = MAX(request->due, raw->wire_free);
		if (due > time || sent == FRAMES_AT_ONCE) {
			wait->until = due;
			return;
		}
		if (!take_up_send(qp))
			return;
		if (!transmit(qp, &request->sge)) {
			nic.taken_up--;
			wait->until = request->due = time + FULL_SOCKET_PAUSE_NS;
			return;
		}
		if (qp->attr.rate_limit)
			raw->wire_free = due + howmany(request->sge.length * 8000000ull, qp->attr.rate_limit);
		finish_send(qp, IBV_WC_SUCCESS);
	}
}
