// A post and a poll that do next to nothing, with no lock and no check, for benchmarks.
#include "fake.h"

int null_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **refused)
{
	struct queue *queue = &((struct qp *)ibv)->sends;
	struct cq *cq = (struct cq *)ibv->send_cq;
	uint64_t sent = queue->head;
	for (; wr; wr = wr->next, sent++)
		if (wr->send_flags & IBV_SEND_SIGNALED)
			cq->ring[(uint32_t)cq->head++ % (uint32_t)cq->ibv.cqe].wc.wr_id = wr->wr_id;
	queue->head = queue->done = queue->tail = sent;
	return 0;
}

int null_poll_cq(struct ibv_cq *ibv, int most, struct ibv_wc *wc)
{
	struct cq *cq = (struct cq *)ibv;
	int found = 0;
	while (found < most && cq->tail < cq->head)
		wc[found++] = cq->ring[(uint32_t)cq->tail++ % (uint32_t)cq->ibv.cqe].wc;
	return found;
}
