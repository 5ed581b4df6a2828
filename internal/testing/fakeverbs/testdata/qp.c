// Queue pairs: creation and states.
#include "fake.h"

enum { SEND_WQE_BYTES = 64, RECV_WQE_BYTES = 16 };

static void count_users(struct ibv_qp *qp, int change)
{
	struct life *used[] = {&((struct pd *)qp->pd)->life, &((struct cq *)qp->send_cq)->life, &((struct cq *)qp->recv_cq)->life};
	for (int i = 0; i < 3; i++) {
		check_alive(used[i], "PD or CQ");
		used[i]->users += change;
	}
}

static struct queue new_queue(uint32_t depth) { return (struct queue){calloc(depth, sizeof(struct request)), depth}; }

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	LOCKED;
	struct ibv_qp_cap *cap = &attr->cap;
	REQUIRE(attr->send_cq && attr->recv_cq, "a QP needs both CQs");
	REQUIRE(attr->send_cq->context == pd->context && attr->recv_cq->context == pd->context, "a QP's CQ belongs to another device");
	if (attr->qp_type != IBV_QPT_RAW_PACKET && (attr->qp_type != IBV_QPT_RC || context_of(pd->context)->device->fabric == EFA))
		return REFUSE(EOPNOTSUPP);
	// mlx5 measures the send queue in blocks of 64 bytes. Inline data takes more of
	// them, and so does a reliable QP, which leaves room to bind a memory window.
	uint32_t overhead = attr->qp_type == IBV_QPT_RC ? 196 : 36;
	uint64_t send_blocks = (uint64_t)cap->max_send_wr * howmany(overhead + cap->max_inline_data, SEND_WQE_BYTES);
	if (send_blocks > nic.max_depth || cap->max_recv_wr > nic.max_depth || MAX(cap->max_send_sge, cap->max_recv_sge) > 1 ||
	    cap->max_inline_data > nic.max_inline)
		return REFUSE(EINVAL);
	struct qp *qp = malloc(sizeof *qp);
	*qp = (struct qp){
		.ibv = {pd->context, attr->qp_context, pd, attr->send_cq, attr->recv_cq, .qp_type = attr->qp_type},
		.device = context_of(pd->context)->device, .max_inline = cap->max_inline_data, .signal_all = attr->sq_sig_all,
		.pinned = send_blocks * SEND_WQE_BYTES + cap->max_recv_wr * RECV_WQE_BYTES,
	};
	if (!pin(qp->pinned)) {
		int error = errno;
		free(qp);
		return REFUSE(error);
	}
	int error = attr->qp_type == IBV_QPT_RC ? open_rc(qp) : open_raw(qp);
	if (error) {
		nic.pinned -= qp->pinned;
		free(qp);
		return REFUSE(error);
	}
	qp->sends = new_queue(cap->max_send_wr);
	qp->receives = new_queue(cap->max_recv_wr);
	count_most(SendDepth, cap->max_send_wr);
	count_most(RecvDepth, cap->max_recv_wr);
	count_users(&qp->ibv, 1);
	born(&qp->life);
	LINK(qp, nic.qps);
	return &qp->ibv;
}

int ibv_destroy_qp(struct ibv_qp *ibv)
{
	LOCKED;
	struct qp *qp = (struct qp *)ibv;
	bury(&qp->life, "QP");
	for (uint64_t position = qp->sends.tail; position < qp->sends.head; position++)
		free(request_at(&qp->sends, position)->copy);
	if (qp->rc)
		close_rc(qp);
	forget_completions((struct cq *)ibv->send_cq, qp);
	forget_completions((struct cq *)ibv->recv_cq, qp);
	count_users(ibv, -1);
	nic.pinned -= qp->pinned;
	UNLINK(qp, nic.qps);
	free(qp->sends.ring);
	free(qp->receives.ring);
	free(qp->rc);
	wake_engine();
	return 0;
}

// fail_qp enters the error state and flushes both queues.
void fail_qp(struct qp *qp)
{
	qp->ibv.state = IBV_QPS_ERR;
	if (qp->rc)
		close_rc(qp);
	while (qp->sends.done < qp->sends.head)
		complete(qp, true, qp->sends.done++, IBV_WC_WR_FLUSH_ERR, 0, now());
	while (qp->receives.done < qp->receives.head)
		complete(qp, false, qp->receives.done++, IBV_WC_WR_FLUSH_ERR, 0, now());
}

// The attributes that each state needs besides IBV_QP_STATE, from ibv_modify_qp(3).
static const int raw_masks[IBV_QPS_ERR + 1] = {[IBV_QPS_INIT] = IBV_QP_PORT};
static const int rc_masks[IBV_QPS_ERR + 1] = {
	[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
	[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT,
};

static bool valid_path(const struct device *device, const struct ibv_qp_attr *attr)
{
	const struct ibv_ah_attr *peer = &attr->ah_attr;
	if (attr->path_mtu < IBV_MTU_256 || attr->path_mtu > IBV_MTU_4096 || peer->port_num != 1 || device->fabric == IWARP)
		return false;
	return peer->is_global ? peer->grh.sgid_index < device->gid_count && peer->grh.hop_limit : device->fabric == INFINIBAND && peer->dlid;
}

int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
	LOCKED;
	struct qp *qp = (struct qp *)ibv;
	check_alive(&qp->life, "QP");
	enum ibv_qp_state state = attr->qp_state;
	REQUIRE(state == IBV_QPS_ERR || (state == ibv->state + 1 && state <= IBV_QPS_RTS), "QP moved from state %d to %d", ibv->state, state);
	int needed = IBV_QP_STATE | (qp->rc ? rc_masks : raw_masks)[state];
	REQUIRE(mask == needed, "QP state %d takes mask %#x, not %#x", state, needed, mask);
	if (state == IBV_QPS_ERR) {
		advance(qp);
		fail_qp(qp);
	} else if (state == IBV_QPS_INIT) {
		REQUIRE(!qp->rc || !attr->qp_access_flags, "a QP is open to remote access");
		if (attr->port_num != 1)
			return EINVAL;
		record(PKeyIndex, attr->pkey_index);
	} else if (state == IBV_QPS_RTR && qp->rc) {
		if (!valid_path(qp->device, attr))
			return EINVAL;
		qp->attr = *attr;
		record(TrafficClass, attr->ah_attr.grh.traffic_class);
		listen_rc(qp);
	} else if (qp->rc) {
		qp->attr.sq_psn = attr->sq_psn;
		qp->attr.timeout = attr->timeout;
		qp->attr.retry_cnt = attr->retry_cnt;
		qp->attr.rnr_retry = attr->rnr_retry;
	}
	ibv->state = state;
	wake_engine();
	return 0;
}
