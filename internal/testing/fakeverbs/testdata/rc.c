// Reliable QPs. Each listens on a Unix socket in the fabric's folder, named by
// its number, which reaches across network namespaces. A sender connects to its
// peer, writes messages in pieces, and reads acknowledgements.
#include "fake.h"
#include <fcntl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { PIECE_BYTES = 32 << 10, ENDLESS = 7, NUMBER_MASK = (1 << 24) - 1, RETRY_NS = 1000000 };

struct piece {
	uint32_t from, first_psn, mtu, rnr_retry; // the same throughout a connection
	struct ibv_ah_attr to;
	uint32_t offset, total;
	uint8_t data[PIECE_BYTES];
};
#define HEADER_BYTES offsetof(struct piece, data)

// An acknowledgement: so many messages have arrived, and the next has failed if status says so.
struct ack {
	uint64_t messages;
	enum ibv_wc_status status;
};

struct rc {
	int folder, listener, in, out;
	uint64_t written;    // sends that are wholly in the socket
	uint32_t offset;     // into the next one
	bool begun, hung_up; // the next one is taken up; the peer is gone
	uint64_t give_up, not_ready_since;
	struct ack ack;
	bool ack_owed;
};

static struct sockaddr_un address_of(const struct rc *rc, uint32_t number)
{
	struct sockaddr_un address = {AF_UNIX}; // the folder's own path may be too long
	sprintf(address.sun_path, "/proc/self/fd/%d/%u", rc->folder, number);
	return address;
}

static int new_socket(void) { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); }

static void hang_up(int *fd)
{
	if (*fd >= 0) {
		shutdown(*fd, SHUT_RDWR); // the device's thread may be polling it, which delays a close
		close(*fd);
	}
	*fd = -1;
}

int open_rc(struct qp *qp)
{
	struct rc *rc = qp->rc = malloc(sizeof *rc);
	*rc = (struct rc){open(nic.fabric, O_PATH | O_CLOEXEC), new_socket(), .in = -1, .out = -1};
	for (;;) {
		REQUIRE(getrandom(&qp->ibv.qp_num, sizeof qp->ibv.qp_num, 0) > 0, "getrandom: %m");
		qp->ibv.qp_num = (qp->ibv.qp_num & NUMBER_MASK) | 0x100;
		struct sockaddr_un address = address_of(rc, qp->ibv.qp_num);
		if (bind(rc->listener, (struct sockaddr *)&address, sizeof address) == 0)
			return 0;
		REQUIRE(errno == EADDRINUSE, "bind in %s: %m", nic.fabric);
	}
}

void listen_rc(struct qp *qp) { REQUIRE(listen(qp->rc->listener, 4) == 0, "listen: %m"); }

void close_rc(struct qp *qp)
{
	struct rc *rc = qp->rc;
	if (rc->listener >= 0)
		unlink(address_of(rc, qp->ibv.qp_num).sun_path);
	hang_up(&rc->listener);
	hang_up(&rc->in);
	hang_up(&rc->out);
	hang_up(&rc->folder);
}

// read_packet skips the reset that precedes the last words of a peer that has closed.
static ssize_t read_packet(int fd, void *packet, size_t bytes, int flags)
{
	ssize_t got = recv(fd, packet, bytes, flags);
	return got < 0 && errno == ECONNRESET ? recv(fd, packet, bytes, flags) : got;
}

// is_for tells whether a card would take the piece: both ends must agree on the whole path.
static bool is_for(const struct qp *qp, const struct piece *piece)
{
	bool addressed = !piece->to.is_global && piece->to.dlid == lid_of(qp->device);
	for (int i = 0; piece->to.is_global && i < qp->device->gid_count; i++)
		addressed |= !memcmp(&qp->device->gids[i].gid, &piece->to.grh.dgid, sizeof piece->to.grh.dgid);
	return addressed && !qp->device->port_down && piece->from == qp->attr.dest_qp_num &&
	       piece->first_psn == qp->attr.rq_psn && piece->mtu == qp->attr.path_mtu;
}

static void acknowledge(struct rc *rc)
{
	rc->ack_owed = send(rc->in, &rc->ack, sizeof rc->ack, MSG_NOSIGNAL) < 0 && errno == EAGAIN;
}

// rnr_pause_ns decodes min_rnr_timer: 10, 20, 30, 40, 60, 80, 120 us and so on, with 0 the longest.
static uint64_t rnr_pause_ns(int code)
{
	code = code ?: 32;
	return code == 1 ? 10000 : (code % 2 ? 15000ull : 10000ull) << code / 2;
}

// turn_away deals with a message that finds no receive.
static void turn_away(struct qp *qp, const struct piece *piece, struct wait *wait)
{
	struct rc *rc = qp->rc;
	if (!rc->not_ready_since) {
		rc->not_ready_since = now();
		count(NotReady, 1);
	}
	uint64_t limit = piece->rnr_retry == ENDLESS ? NEVER : rc->not_ready_since + piece->rnr_retry * rnr_pause_ns(qp->attr.min_rnr_timer);
	if (now() < limit) {
		wait->until = MIN(wait->until, limit);
		return;
	}
	rc->ack.status = IBV_WC_RNR_RETRY_EXC_ERR;
	acknowledge(rc);
	hang_up(&rc->in);
}

static void receive_messages(struct qp *qp, struct wait *wait)
{
	static struct piece piece;
	struct rc *rc = qp->rc;
	if (rc->in < 0 && (rc->in = accept4(rc->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0)
		wake_engine();
	if (rc->ack_owed)
		acknowledge(rc);
	short events = POLLIN;
	while (rc->in >= 0) {
		bool ready = qp->receives.done < qp->receives.head;
		ssize_t got = read_packet(rc->in, &piece, ready ? sizeof piece : HEADER_BYTES, ready ? 0 : MSG_PEEK);
		if (got < 0 && errno == EAGAIN)
			break;
		if (got <= 0 || !is_for(qp, &piece)) {
			hang_up(&rc->in);
			break;
		}
		if (!ready) {
			turn_away(qp, &piece, wait);
			events = 0;
			break;
		}
		rc->not_ready_since = 0;
		enum ibv_wc_status status = piece.offset ? IBV_WC_SUCCESS : check_receive(qp, piece.total);
		size_t bytes = got - HEADER_BYTES;
		if (!status)
			dma_write(request_at(&qp->receives, qp->receives.done)->sge.addr + piece.offset, piece.data, bytes);
		if (!status && piece.offset + bytes < piece.total)
			continue;
		rc->ack.messages += !status;
		rc->ack.status = !status ? status : status == IBV_WC_LOC_LEN_ERR ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR;
		acknowledge(rc);
		finish_receive(qp, status, piece.total, now());
	}
	events |= rc->ack_owed ? POLLOUT : 0;
	wait->fds[0] = rc->in < 0 ? (struct pollfd){rc->listener, POLLIN} : (struct pollfd){events ? rc->in : -1, events};
}

static void read_acks(struct qp *qp)
{
	struct rc *rc = qp->rc;
	struct ack ack;
	ssize_t got = -1;
	while (rc->out >= 0 && (got = read_packet(rc->out, &ack, sizeof ack, 0)) > 0) {
		while (qp->sends.done < ack.messages) {
			count(Frames, 1);
			count(Bytes, request_at(&qp->sends, qp->sends.done)->sge.length);
			finish_send(qp, IBV_WC_SUCCESS);
		}
		if (ack.status)
			finish_send(qp, ack.status);
	}
	if (got == 0) {
		hang_up(&rc->out);
		rc->hung_up = true;
	}
}

static bool fault_is_next(void)
{
	uint64_t ordinal = nic.taken_up + 1;
	return ordinal == nic.fail_at || ordinal == nic.port_down_at;
}

// write_messages returns the poll events that it waits for.
static short write_messages(struct qp *qp, struct wait *wait)
{
	static struct piece piece;
	struct rc *rc = qp->rc;
	while (rc->out >= 0 && rc->written < qp->sends.head) {
		struct request *request = request_at(&qp->sends, rc->written);
		if (request->due > now()) {
			wait->until = MIN(wait->until, request->due);
			break;
		}
		if (!rc->begun && ((fault_is_next() && qp->sends.done < rc->written) || !take_up_send(qp)))
			break;
		rc->begun = true;
		if (qp->device->port_down) {
			hang_up(&rc->out);
			rc->hung_up = true;
			break;
		}
		size_t bytes = MIN(PIECE_BYTES, request->sge.length - rc->offset);
		piece.from = qp->ibv.qp_num;
		piece.first_psn = qp->attr.sq_psn;
		piece.mtu = qp->attr.path_mtu;
		piece.rnr_retry = qp->attr.rnr_retry;
		piece.to = qp->attr.ah_attr;
		piece.offset = rc->offset;
		piece.total = request->sge.length;
		dma_read(piece.data, request->sge.addr + rc->offset, bytes);
		if (send(rc->out, &piece, HEADER_BYTES + bytes, MSG_NOSIGNAL) < 0)
			return errno == EAGAIN ? POLLIN | POLLOUT : POLLIN;
		if ((rc->offset += bytes) == piece.total) {
			rc->written++;
			rc->offset = 0;
			rc->begun = false;
		}
	}
	return POLLIN;
}

static void dial(struct qp *qp)
{
	struct rc *rc = qp->rc;
	struct sockaddr_un peer = address_of(rc, qp->attr.dest_qp_num);
	rc->out = new_socket();
	if (connect(rc->out, (struct sockaddr *)&peer, sizeof peer)) {
		hang_up(&rc->out);
		return;
	}
	rc->give_up = 0;
	wake_engine();
}

static void send_messages(struct qp *qp, struct wait *wait)
{
	struct rc *rc = qp->rc;
	read_acks(qp);
	if (qp->sends.done < qp->sends.head && rc->out < 0 && !rc->hung_up)
		dial(qp);
	short events = write_messages(qp, wait);
	wait->fds[1] = (struct pollfd){rc->out, events};
	if (events & POLLOUT) // a poll may have found this out while the device's thread slept
		wait->until = MIN(wait->until, now() + RETRY_NS);
	if (rc->out >= 0 || qp->sends.done == qp->sends.head)
		return;
	// Nobody answers. A card finds that out only when its retries have run out.
	if (!rc->give_up)
		rc->give_up = qp->attr.timeout ? now() + (4096ull << qp->attr.timeout) * (qp->attr.retry_cnt + 1) : NEVER;
	if (now() >= rc->give_up)
		finish_send(qp, IBV_WC_RETRY_EXC_ERR);
	else
		wait->until = MIN(wait->until, rc->hung_up ? rc->give_up : now() + RETRY_NS);
}

void advance_rc(struct qp *qp, struct wait *wait)
{
	// Acknowledgements first: a peer's card acknowledges a message before its program can answer it.
	if (qp->ibv.state == IBV_QPS_RTS)
		send_messages(qp, wait);
	if (qp->ibv.state != IBV_QPS_ERR)
		receive_messages(qp, wait);
}
