// Raw-packet queue pairs: making them, their states, and their rate limits.
#include "card.h"

#include <linux/capability.h>
#include <stdlib.h>
#include <time.h>

// qp_note_start precedes each turn that may have frames, outside wire mode.
void qp_note_start(struct qp *qp)
{
	if (qp->first_ns)
		return;
	qp->first_cpu_ns = engine_others_cpu_ns();
	qp->first_ns = clock_ns(CLOCK_MONOTONIC);
	qp->busy_ns = 0;
}

static void release_qp(struct object *object)
{
	struct qp *qp = (struct qp *)object;
	if (qp->first_ns) {
		count(Frames, qp->send.frames);
		count(Received, qp->receive.frames);
		count(OwnNanoseconds, engine_others_cpu_ns() - qp->first_cpu_ns - qp->busy_ns);
		count(WallNanoseconds, clock_ns(CLOCK_MONOTONIC) - qp->first_ns);
	}
	free(qp->send.flights);
}

int create_qp(const struct command *command)
{
	const struct ib_uverbs_ex_create_qp *in = command->in;
	const struct mlx5_ib_create_qp *driver = command->driver_in;
	if (in->qp_type == IBV_QPT_RAW_PACKET && !capable(CAP_NET_RAW))
		return EPERM;
	if (device_of(command->file)->raw_qp_error)
		return device_of(command->file)->raw_qp_error;
	if (in->qp_type != IBV_QPT_RAW_PACKET || in->is_srq || in->comp_mask || in->create_flags ||
	    driver->flags & ~(MLX5_QP_FLAG_SCATTER_CQE | MLX5_QP_FLAG_BFREG_INDEX | MLX5_QP_FLAG_SIGNATURE))
		return EOPNOTSUPP;
	struct object *pd = object_find(command->file, PD, in->pd_handle);
	struct cq *send_cq = object_find(command->file, CQ, in->send_cq_handle);
	struct cq *receive_cq = object_find(command->file, CQ, in->recv_cq_handle);
	if (!pd || !send_cq || !receive_cq || MAX(driver->sq_wqe_count, driver->rq_wqe_count) > config.max_depth ||
	    !powerof2(driver->sq_wqe_count) || !powerof2(driver->rq_wqe_count))
		return EINVAL;
	uint64_t pinned = driver->sq_wqe_count * MLX5_SEND_WQE_BB + (driver->rq_wqe_count << driver->rq_wqe_shift);
	int error = memory_charge(pinned);
	if (error)
		return error;
	struct qp *qp = object_new(command->file, QP, sizeof *qp);
	if (!qp)
		return ENOMEM;
	__be32 *doorbell = (__be32 *)driver->db_addr;
	qp->object.release = release_qp;
	qp->object.pinned = pinned;
	qp->device = device_of(command->file);
	qp->signed_wqes = driver->flags & MLX5_QP_FLAG_SIGNATURE;
	qp->pd = pd;
	qp->number = 0x100 + qp->object.handle;
	qp->user_index = driver->uidx;
	qp->send = (struct queue){.cq = send_cq, .ring = (uint8_t *)driver->sq_buf_addr, .doorbell = doorbell + MLX5_SND_DBR,
				  .entries = driver->sq_wqe_count, .stride = MLX5_SEND_WQE_BB,
				  .flights = calloc(driver->sq_wqe_count, sizeof(struct flight))};
	qp->receive = (struct queue){.cq = receive_cq, .ring = (uint8_t *)driver->buf_addr, .doorbell = doorbell + MLX5_RCV_DBR,
				     .entries = driver->rq_wqe_count, .stride = 1u << driver->rq_wqe_shift};
	object_use(&qp->object, pd);
	object_use(&qp->object, &send_cq->object);
	object_use(&qp->object, &receive_cq->object);

	struct ib_uverbs_ex_create_qp_resp *out = command->out;
	out->base = (struct ib_uverbs_create_qp_resp){
		.qp_handle = qp->object.handle,
		.qpn = qp->number,
		.max_send_wr = in->max_send_wr,
		.max_recv_wr = in->max_recv_wr,
		.max_send_sge = in->max_send_sge,
		.max_recv_sge = in->max_recv_sge,
		.max_inline_data = in->max_inline_data,
	};
	out->response_length = sizeof *out;
	// A shared BlueFlame register, so that posting takes its lock, as it does by default.
	((struct mlx5_ib_create_qp_resp *)command->driver_out)->bfreg_index = 1;
	return 0;
}

// allowed reports whether a transition exists, and takes just these attributes. Going back to RESET is not modelled.
static bool allowed(enum ibv_qp_state from, enum ibv_qp_state to, uint32_t mask)
{
	switch (to) {
	case IBV_QPS_INIT:
		return from == IBV_QPS_RESET ? mask == IBV_QP_PORT : from == IBV_QPS_INIT && !mask;
	case IBV_QPS_RTR:
		return from == IBV_QPS_INIT && !mask;
	case IBV_QPS_RTS:
		return (from == IBV_QPS_RTR || from == IBV_QPS_RTS) && !(mask & ~IBV_QP_RATE_LIMIT);
	case IBV_QPS_ERR:
		return from != IBV_QPS_RESET && !mask;
	default:
		return false;
	}
}

static int limit_rate(struct qp *qp, uint32_t kbps, const struct mlx5_ib_burst_info *burst)
{
	if ((burst->max_burst_sz || burst->typical_pkt_sz) && (!kbps || config.no_burst))
		return EINVAL;
	if (kbps && !config.max_kbps)
		return EOPNOTSUPP;
	if (kbps > config.max_kbps || !qp->send.entries)
		return EINVAL;
	if (kbps && config.rate_table_full)
		return ENOSPC;
	qp->rate_kbps = kbps;
	qp->free_at = 0;
	if (kbps) {
		record(RateKbps, kbps);
		record(BurstBytes, burst->max_burst_sz);
		record(TypicalBytes, burst->typical_pkt_sz);
	}
	return 0;
}

int modify_qp(const struct command *command)
{
	const struct ib_uverbs_ex_modify_qp *in = command->in;
	const struct mlx5_ib_modify_qp *driver = command->driver_in;
	struct qp *qp = object_find(command->file, QP, in->base.qp_handle);
	if (!qp)
		return EINVAL;
	uint32_t mask = in->base.attr_mask;
	enum ibv_qp_state state = mask & IBV_QP_STATE ? in->base.qp_state : qp->state;
	bool exists = allowed(qp->state, state, mask & ~IBV_QP_STATE);
	STRICT(exists, "QP moved from state %d to %d with mask %#x", qp->state, state, mask);
	STRICT(qp->state >= IBV_QPS_RTS || !queue_pending(&qp->send), "send posted before RTS");
	if (!exists || (mask & IBV_QP_PORT && in->base.port_num != 1))
		return EINVAL;
	int error = mask & IBV_QP_RATE_LIMIT ? limit_rate(qp, in->rate_limit, &driver->burst_info) : 0;
	if (error)
		return error;
	qp->state = state;
	qp->send.failed |= state == IBV_QPS_ERR;
	qp->receive.failed |= state == IBV_QPS_ERR;
	return 0;
}

int query_qp(const struct command *command)
{
	const struct qp *qp = object_find(command->file, QP, ((const struct ib_uverbs_query_qp *)command->in)->qp_handle);
	if (!qp)
		return EINVAL;
	struct ib_uverbs_query_qp_resp *out = command->out;
	out->qp_state = out->cur_qp_state = qp->receive.failed ? IBV_QPS_ERR : qp->send.failed ? IBV_QPS_SQE : qp->state;
	out->port_num = 1;
	out->max_recv_wr = qp->receive.entries;
	out->max_recv_sge = qp->receive.stride / sizeof(struct mlx5_wqe_data_seg);
	return 0;
}

int destroy_qp(const struct command *command)
{
	return object_destroy(object_find(command->file, QP, ((const struct ib_uverbs_destroy_qp *)command->in)->qp_handle));
}
