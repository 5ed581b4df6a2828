// The life of a request: posted, taken up by the device, finished, and retired by a poll.
#include "fake.h"

static void queue_send(struct qp *qp, const struct ibv_send_wr *wr, uint64_t due)
{
	struct queue *queue = &qp->sends;
	REQUIRE(qp->ibv.state >= IBV_QPS_RTS, "send posted before RTS");
	REQUIRE(queue->head - queue->tail < queue->depth, "send queue of %lu overflowed: only a polled completion frees slots", queue->depth);
	REQUIRE(wr->opcode == IBV_WR_SEND && wr->num_sge == 1, "a request with opcode %d and %d SGEs", wr->opcode, wr->num_sge);
	REQUIRE(!(wr->send_flags & ~(IBV_SEND_SIGNALED | IBV_SEND_INLINE)), "send flags %#x need a capability that is not offered", wr->send_flags);
	struct request request = {wr->wr_id, due, .sge = *wr->sg_list, .signalled = qp->signal_all || wr->send_flags & IBV_SEND_SIGNALED};
	if (wr->send_flags & IBV_SEND_INLINE) {
		REQUIRE(request.sge.length <= qp->max_inline, "%u bytes inline, where %u fit", request.sge.length, qp->max_inline);
		request.copy = memcpy(malloc(request.sge.length + 1), (void *)request.sge.addr, request.sge.length);
		request.sge.addr = (uintptr_t)request.copy;
		count(Inline, 1);
	} else {
		check_buffer(qp->ibv.pd, &request.sge, 0);
	}
	request.digest = digest((void *)request.sge.addr, request.sge.length);
	count(Signalled, request.signalled);
	*request_at(queue, queue->head++) = request;
}

int post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **refused)
{
	LOCKED;
	struct qp *qp = (struct qp *)ibv;
	check_alive(&qp->life, "QP");
	uint64_t chain = 0, due = now() + nic.latency_ns;
	for (; wr && ++nic.posted != nic.refuse_at; wr = wr->next, chain++)
		queue_send(qp, wr, due);
	count_most(LongestChain, chain);
	count_most(MostInFlight, qp->sends.head - qp->sends.tail);
	if (ibv->state == IBV_QPS_ERR)
		fail_qp(qp);
	wake_engine_by(due);
	if (wr)
		*refused = wr;
	return wr ? EINVAL : 0;
}

int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
	LOCKED;
	struct qp *qp = (struct qp *)ibv;
	struct queue *queue = &qp->receives;
	check_alive(&qp->life, "QP");
	REQUIRE(ibv->state != IBV_QPS_RESET, "receive posted before INIT");
	bool starved = queue->done == queue->head;
	for (; wr; wr = wr->next) {
		REQUIRE(queue->head - queue->tail < queue->depth, "receive queue of %lu overflowed", queue->depth);
		REQUIRE(wr->num_sge == 1, "a receive with %d SGEs", wr->num_sge);
		check_buffer(ibv->pd, wr->sg_list, IBV_ACCESS_LOCAL_WRITE);
		if (wr->sg_list->length) // the buffer is the device's now, so whoever still reads it sees a change
			memset((void *)wr->sg_list->addr, 0xa5, MIN(wr->sg_list->length, 128));
		*request_at(queue, queue->head++) = (struct request){wr->wr_id, .sge = *wr->sg_list};
	}
	if (ibv->state == IBV_QPS_ERR)
		fail_qp(qp);
	if (qp->rc && starved)
		wake_engine();
	return 0;
}

// take_up_send injects the fault that is due, if any, and tells whether the next send may go.
// A fault strikes only when every earlier send of the QP has finished.
bool take_up_send(struct qp *qp)
{
	uint64_t ordinal = nic.taken_up + 1;
	if (ordinal == nic.port_down_at && !qp->device->port_down)
		take_port_down(qp->device);
	nic.taken_up = ordinal;
	if (ordinal == nic.fail_at)
		finish_send(qp, IBV_WC_LOC_QP_OP_ERR);
	return ordinal != nic.fail_at;
}

void finish_send(struct qp *qp, enum ibv_wc_status status)
{
	uint64_t position = qp->sends.done++;
	if (status || request_at(&qp->sends, position)->signalled)
		complete(qp, true, position, status, 0, now());
	if (status)
		fail_qp(qp);
}

// check_receive gives the status with which a message would end in the next receive.
enum ibv_wc_status check_receive(struct qp *qp, uint32_t bytes)
{
	return bytes > request_at(&qp->receives, qp->receives.done)->sge.length ? IBV_WC_LOC_LEN_ERR : IBV_WC_SUCCESS;
}

void finish_receive(struct qp *qp, enum ibv_wc_status status, uint32_t bytes, uint64_t time)
{
	complete(qp, false, qp->receives.done++, status, bytes, time);
	if (status)
		fail_qp(qp);
	else
		count(Received, 1);
}

// retire frees the slots up to a polled completion. Until now the program could
// not know that the device was done, so the bytes must still be as they were posted.
void retire(const struct completion *completion)
{
	struct queue *queue = completion->of_send ? &completion->qp->sends : &completion->qp->receives;
	for (; queue->tail <= completion->position; queue->tail++) {
		struct request *request = request_at(queue, queue->tail);
		if (completion->of_send && !request->copy && completion->qp->ibv.state != IBV_QPS_ERR)
			REQUIRE(digest_in_flight(&request->sge) == request->digest, "send %lu changed while in flight", queue->tail + 1);
		free(request->copy);
	}
}
