// Completion queues, plain and extended, and completion channels.
#include "fake.h"
#include <sys/eventfd.h>

enum {
	CQE_BYTES = 64,
	POLL_ERROR = -2, // what mlx5 returns, from either kind of poll, for an entry that it cannot place
};

struct channel {
	struct ibv_comp_channel ibv;
	struct life life;
};

static struct cq *cq_of(void *ibv)
{
	struct cq *cq = ibv;
	check_alive(&cq->life, "CQ");
	return cq;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	LOCKED;
	struct channel *channel = calloc(1, sizeof *channel);
	channel->ibv = (struct ibv_comp_channel){context, eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE)};
	context_of(context)->life.users++;
	born(&channel->life);
	return &channel->ibv;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *ibv)
{
	LOCKED;
	bury(&((struct channel *)ibv)->life, "completion channel");
	context_of(ibv->context)->life.users--;
	return close(ibv->fd);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *user, struct ibv_comp_channel *channel, int vector)
{
	LOCKED;
	if (depth < 1 || depth > nic.max_cq_depth || vector != 0)
		return REFUSE(EINVAL);
	if (!pin(depth * CQE_BYTES))
		return NULL;
	struct cq *cq = calloc(1, sizeof *cq);
	cq->ibv = (struct ibv_cq_ex){context, channel, user, .cqe = depth};
	cq->ring = calloc(depth, sizeof *cq->ring);
	context_of(context)->life.users++;
	if (channel)
		((struct channel *)channel)->life.users++;
	born(&cq->life);
	LINK(cq, nic.cqs);
	return ibv_cq_ex_to_cq(&cq->ibv);
}

int ibv_destroy_cq(struct ibv_cq *ibv)
{
	LOCKED;
	struct cq *cq = cq_of(ibv);
	bury(&cq->life, "CQ");
	REQUIRE(cq->events_taken == ibv->comp_events_completed, "CQ destroyed with an unacknowledged event");
	REQUIRE(!cq->polling, "CQ destroyed during a poll");
	if (ibv->channel)
		((struct channel *)ibv->channel)->life.users--;
	context_of(ibv->context)->life.users--;
	nic.pinned -= ibv->cqe * CQE_BYTES;
	UNLINK(cq, nic.cqs);
	free(cq->ring);
	return 0;
}

void complete(struct qp *qp, bool of_send, uint64_t position, enum ibv_wc_status status, uint32_t bytes, uint64_t time)
{
	struct cq *cq = cq_of(of_send ? qp->ibv.send_cq : qp->ibv.recv_cq);
	REQUIRE(cq->head - cq->tail < cq->ibv.cqe, "CQ of %d overflowed%s", cq->ibv.cqe,
		status ? ": a failed QP completes every request, signalled or not" : "");
	struct ibv_wc wc = {
		.wr_id = request_at(of_send ? &qp->sends : &qp->receives, position)->id, .status = status, .qp_num = qp->ibv.qp_num,
		.opcode = of_send ? IBV_WC_SEND : IBV_WC_RECV, .byte_len = bytes,
	};
	if (status) { // these are undefined, so mislead whoever reads them
		wc.opcode = of_send ? IBV_WC_RECV : IBV_WC_SEND;
		wc.byte_len = 0xdeadbeef;
	}
	cq->ring[cq->head++ % cq->ibv.cqe] = (struct completion){wc, qp, of_send, position, ticks_at(time)};
	if (cq->armed) {
		cq->armed = false;
		cq->events_waiting++;
		eventfd_write(cq->ibv.channel->fd, 1);
	}
}

// forget_completions drops those of a QP that is being destroyed, as mlx5 does.
void forget_completions(struct cq *cq, struct qp *qp)
{
	uint64_t kept = cq->tail;
	for (uint64_t i = cq->tail; i < cq->head; i++)
		if (cq->ring[i % cq->ibv.cqe].qp != qp)
			cq->ring[kept++ % cq->ibv.cqe] = cq->ring[i % cq->ibv.cqe];
	cq->head = kept;
}

// begin_poll lends the device the caller's thread, since its own may get no core.
static struct cq *begin_poll(void *ibv)
{
	struct cq *cq = cq_of(ibv);
	REQUIRE(!cq->polling, "a poll began before the last one ended");
	if (cq->head == cq->tail)
		EACH(qp, nic.qps)
			if (qp->ibv.send_cq == ibv || qp->ibv.recv_cq == ibv)
				wake_engine_by(advance(qp).until);
	return cq;
}

static bool take(struct cq *cq)
{
	if (cq->head == cq->tail)
		return false;
	cq->current = cq->ring[cq->tail++ % cq->ibv.cqe];
	cq->ibv.wr_id = cq->current.wc.wr_id;
	cq->ibv.status = cq->current.wc.status;
	retire(&cq->current);
	return true;
}

int poll_cq(struct ibv_cq *ibv, int most, struct ibv_wc *wc)
{
	LOCKED;
	struct cq *cq = begin_poll(ibv);
	if (nic.fail_polls)
		return POLL_ERROR;
	int found = 0;
	while (found < most && take(cq))
		wc[found++] = cq->current.wc;
	return found;
}

static int start_poll(struct ibv_cq_ex *ibv, struct ibv_poll_cq_attr *attr)
{
	LOCKED;
	REQUIRE(attr && !attr->comp_mask, "start_poll needs zeroed attributes");
	struct cq *cq = begin_poll(ibv);
	if (nic.fail_polls)
		return POLL_ERROR;
	cq->polling = take(cq);
	return cq->polling ? 0 : ENOENT;
}

static struct cq *polled(struct ibv_cq_ex *ibv)
{
	REQUIRE(cq_of(ibv)->polling, "a poll that did not start was read, continued or ended");
	return cq_of(ibv);
}

static int next_poll(struct ibv_cq_ex *ibv)
{
	LOCKED;
	return take(polled(ibv)) ? 0 : ENOENT;
}

static void end_poll(struct ibv_cq_ex *ibv) { polled(ibv)->polling = false; }
static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *ibv) { return polled(ibv)->current.wc.opcode; }
static uint32_t read_vendor_err(struct ibv_cq_ex *ibv) { return polled(ibv)->current.wc.vendor_err; }
static uint32_t read_byte_len(struct ibv_cq_ex *ibv) { return polled(ibv)->current.wc.byte_len; }
static uint64_t read_completion_ts(struct ibv_cq_ex *ibv) { return polled(ibv)->current.ticks; }

struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	uint64_t offered = IBV_WC_EX_WITH_BYTE_LEN | (nic.clock_khz ? IBV_WC_EX_WITH_COMPLETION_TIMESTAMP : 0);
	if (attr->wc_flags & ~offered || attr->comp_mask)
		return REFUSE(EOPNOTSUPP);
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)ibv_create_cq(context, attr->cqe, attr->cq_context, attr->channel, attr->comp_vector);
	if (!cq)
		return NULL;
	cq->start_poll = start_poll;
	cq->next_poll = next_poll;
	cq->end_poll = end_poll;
	cq->read_opcode = read_opcode;
	cq->read_vendor_err = read_vendor_err;
	cq->read_byte_len = attr->wc_flags & IBV_WC_EX_WITH_BYTE_LEN ? read_byte_len : NULL;
	cq->read_completion_ts = attr->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP ? read_completion_ts : NULL;
	return cq;
}

int req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	LOCKED;
	REQUIRE(ibv->channel && !solicited_only, "a CQ was armed for an event that cannot come");
	cq_of(ibv)->armed = true;
	return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **ibv, void **user)
{
	eventfd_t one;
	if (eventfd_read(channel->fd, &one))
		return -1;
	LOCKED;
	EACH(cq, nic.cqs)
		if (cq->ibv.channel == channel && cq->events_waiting) {
			cq->events_waiting--;
			cq->events_taken++;
			count(Wakeups, 1);
			*ibv = ibv_cq_ex_to_cq(&cq->ibv);
			*user = cq->ibv.cq_context;
			return 0;
		}
	errno = EAGAIN; // its CQ is gone
	return -1;
}

void ibv_ack_cq_events(struct ibv_cq *ibv, unsigned events)
{
	LOCKED;
	ibv->comp_events_completed += events;
	REQUIRE(ibv->comp_events_completed <= cq_of(ibv)->events_taken, "more events acknowledged than taken");
}
