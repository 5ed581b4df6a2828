// Completion queues: writing entries, overruns, and events on channels.
#include "card.h"

enum { CONSUMER_WORD, ARM_WORD }; // of the doorbell record
enum { INDEX_MASK = 0xffffff, SEQUENCE_SHIFT = 28 };

// The provider never reads the arm word, so the model marks it when it has seen it.
static const __be32 ARM_SEEN = UINT32_MAX;

static void release_channel(struct object *object) { events_close(&((struct channel *)object)->events); }

int create_channel(const struct command *command)
{
	struct channel *channel = object_new(command->file, CHANNEL, sizeof *channel);
	if (!channel)
		return ENOMEM;
	int error = events_open(&channel->events, sizeof(struct ib_uverbs_comp_event_desc));
	if (error) {
		object_destroy(&channel->object);
		return error;
	}
	channel->object.release = release_channel;
	((struct ib_uverbs_create_comp_channel_resp *)command->out)->fd = channel->events.user_fd;
	return 0;
}

// channel_at takes the newest, since the program may have closed an older one with that number.
static struct channel *channel_at(int file, int fd)
{
	EACH(struct channel, channel, CHANNEL)
		if (channel->object.file == file && channel->events.user_fd == fd)
			return channel;
	return NULL;
}

static void release_cq(struct object *object) { instant_forget((struct cq *)object); }

int create_cq(const struct command *command)
{
	const struct ib_uverbs_ex_create_cq *in = command->in;
	const struct mlx5_ib_create_cq *driver = command->driver_in;
	struct channel *channel = channel_at(command->file, in->comp_channel);
	if (in->cqe >= MAX_CQ || !powerof2(in->cqe + 1) || in->comp_vector || (in->comp_channel >= 0 && !channel) ||
	    (driver->cqe_size != 64 && driver->cqe_size != 128))
		return EINVAL;
	if (in->flags & ~IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION || driver->cqe_comp_en || driver->flags)
		return EOPNOTSUPP;
	uint64_t pinned = (in->cqe + 1ull) * driver->cqe_size;
	int error = memory_charge(pinned);
	if (error)
		return error;
	struct cq *cq = object_new(command->file, CQ, sizeof *cq);
	if (!cq)
		return ENOMEM;
	*cq = (struct cq){
		.object = cq->object,
		.context = context_of(command->file),
		.channel = channel,
		.user_handle = in->user_handle,
		.ring = (uint8_t *)driver->buf_addr,
		.doorbell = (__be32 *)driver->db_addr,
		.entries = in->cqe + 1,
		.stride = driver->cqe_size,
	};
	cq->object.release = release_cq;
	cq->object.pinned = pinned;
	cq->doorbell[ARM_WORD] = ARM_SEEN;
	instant_watch(cq);
	struct ib_uverbs_ex_create_cq_resp *out = command->out;
	out->base.cq_handle = ((struct mlx5_ib_create_cq_resp *)command->driver_out)->cqn = cq->object.handle;
	out->base.cqe = in->cqe;
	out->response_length = sizeof *out;
	return 0;
}

// destroy_cq tells how many events were read. The library waits until that many are acknowledged.
int destroy_cq(const struct command *command)
{
	struct cq *cq = object_find(command->file, CQ, ((const struct ib_uverbs_destroy_cq *)command->in)->cq_handle);
	if (cq && !cq->object.users)
		*(struct ib_uverbs_destroy_cq_resp *)command->out = (struct ib_uverbs_destroy_cq_resp){
			.comp_events_reported = cq->channel ? cq->events - events_withdraw(&cq->channel->events, cq->user_handle) : 0,
			.async_events_reported = cq->async_events - events_withdraw(&cq->context->async, cq->user_handle),
		};
	return object_destroy((struct object *)cq);
}

static uint32_t unread(const struct cq *cq)
{
	return (cq->produced - be32toh(__atomic_load_n(&cq->doorbell[CONSUMER_WORD], __ATOMIC_ACQUIRE))) & INDEX_MASK;
}

bool cq_empty(const struct cq *cq) { return !unread(cq); }

bool cq_was_read(const struct cq *cq, uint32_t entry) { return cq->produced - entry > unread(cq); }

// cq_complete adds what identifies the queue's head to an entry, and hands it to the program.
void cq_complete(const struct qp *qp, const struct queue *queue, struct mlx5_cqe64 *entry, uint8_t opcode)
{
	struct cq *cq = queue->cq;
	if (!cq->overrun && unread(cq) >= cq->entries) {
		STRICT(false, "CQ of %u overflowed", cq->entries);
		cq->overrun = true;
		cq->async_events += events_post(&cq->context->async,
			&(struct ib_uverbs_async_event_desc){.element = cq->user_handle, .event_type = IBV_EVENT_CQ_ERR});
	}
	if (cq->overrun)
		return;
	entry->srqn_uidx = htobe32(qp->user_index);
	entry->sop_drop_qpn |= htobe32(qp->number);
	entry->wqe_counter = htobe16(queue->next);
	// The entry is the last 64 bytes of its slot, and its own last byte gives it away.
	struct mlx5_cqe64 *slot = (struct mlx5_cqe64 *)(cq->ring + (size_t)((cq->produced & (cq->entries - 1)) + 1) * cq->stride) - 1;
	memcpy(slot, entry, offsetof(struct mlx5_cqe64, op_own));
	__atomic_store_n(&slot->op_own, opcode << 4 | !!(cq->produced & cq->entries), __ATOMIC_RELEASE);
	cq->produced++;
}

// cq_fail completes the queue's head with an error. All that follows will be flushed.
void cq_fail(const struct qp *qp, struct queue *queue, uint8_t syndrome)
{
	union {
		struct mlx5_err_cqe error;
		struct mlx5_cqe64 entry;
	} both = {.error.syndrome = syndrome};
	both.entry.byte_cnt = UINT32_MAX; // it is undefined, so mislead whoever reads it
	queue->failed = true;
	cq_complete(qp, queue, &both.entry, queue == &qp->send ? MLX5_CQE_REQ_ERR : MLX5_CQE_RESP_ERR);
}

// cq_notify sends an event once there is an entry beyond the one at which the CQ was armed.
void cq_notify(struct cq *cq)
{
	if (!cq->channel)
		return;
	__be32 word = __atomic_exchange_n(&cq->doorbell[ARM_WORD], ARM_SEEN, __ATOMIC_ACQ_REL);
	// A request from before the last event was taken has a stale sequence number.
	if (word != ARM_SEEN && be32toh(word) >> SEQUENCE_SHIFT == cq->events % 4) {
		cq->armed = true;
		cq->armed_at = be32toh(word);
	}
	if (cq->armed && (cq->produced - cq->armed_at) & INDEX_MASK) {
		cq->armed = false;
		count(Wakeups, 1);
		cq->events += events_post(&cq->channel->events, &cq->user_handle);
	}
}
