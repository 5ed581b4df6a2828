// Follows each send from its doorbell until the program has read its completion,
// to catch a queue that overflows and a buffer that changes too soon.
#include "card.h"

static struct flight *flight_at(const struct queue *queue, uint16_t index) { return &queue->flights[index & (queue->entries - 1)]; }

static uint64_t digest(const struct packet *packet)
{
	uint64_t sum = packet->size;
	for (size_t at = 0; at < packet->size; at += 8) {
		uint64_t word = 0;
		memcpy(&word, packet->bytes + at, MIN(8, packet->size - at));
		sum = ((sum << 29 | sum >> 35) ^ word) * 0x9e3779b97f4a7c15;
	}
	return sum;
}

// digest_at is that of the WQE's frame as memory holds it now, or 0 if there is none.
static uint64_t digest_at(const struct qp *qp, uint16_t index)
{
	static uint8_t frame[MAX_FRAME];
	struct packet packet = {.bytes = frame};
	return send_gather(qp, index, &packet) ? 0 : digest(&packet);
}

// flight_notice takes note of the WQEs that the doorbell record has announced since the last turn.
void flight_notice(struct qp *qp, uint16_t pending, uint64_t now)
{
	struct queue *queue = &qp->send;
	// The program moves its consumer index before it uses the slots again.
	while (queue->polled != queue->reported && cq_was_read(queue->cq, flight_at(queue, queue->polled)->entry))
		queue->polled++;
	uint16_t end = queue->next + pending, in_flight = end - queue->polled;
	STRICT(in_flight <= queue->entries, "send queue of %u overflowed: only a polled completion frees slots", queue->entries);
	count_most(MostInFlight, in_flight);
	for (uint16_t blocks; queue->noticed != end; queue->noticed += blocks) {
		blocks = MIN(send_blocks(queue, queue->noticed), (uint16_t)(end - queue->noticed));
		*flight_at(queue, queue->noticed) = (struct flight){.due = now + config.latency_ns, .digest = digest_at(qp, queue->noticed)};
	}
}

uint64_t flight_due(const struct qp *qp) { return flight_at(&qp->send, qp->send.next)->due; }

// flight_report precedes the completion of the head. Until then the program
// cannot know that any send since the last completion has left.
void flight_report(struct qp *qp)
{
	struct queue *queue = &qp->send;
	uint16_t end = queue->next + send_blocks(queue, queue->next), sends = 0;
	for (uint16_t index = queue->reported; index != end; index += send_blocks(queue, index), sends++)
		STRICT(flight_at(queue, index)->digest == digest_at(qp, index), "a frame changed while in flight");
	for (; queue->reported != end; queue->reported++)
		flight_at(queue, queue->reported)->entry = queue->cq->produced;
	count(Signalled, 1);
	count_most(LongestChain, sends);
}

// flight_lend spoils the start of each buffer that is newly posted for receiving,
// so that a program which still reads it sees a change.
void flight_lend(struct qp *qp, uint16_t pending)
{
	struct queue *queue = &qp->receive;
	STRICT(pending <= queue->entries, "receive queue of %u overflowed", queue->entries);
	for (; queue->noticed != (uint16_t)(queue->next + pending); queue->noticed++) {
		const struct mlx5_wqe_data_seg *segment = receive_segments(qp, queue->noticed);
		void *buffer = memory_resolve(qp, segment, true);
		if (buffer)
			memset(buffer, 0xa5, MIN(be32toh(segment->byte_count), 128));
	}
}

// flight_uses reports whether a request that the card has yet to finish names that key.
bool flight_uses(const struct qp *qp, uint32_t key)
{
	const struct queue *sends = &qp->send, *receives = &qp->receive;
	for (uint16_t i = sends->failed ? 0 : queue_pending(sends); i--;) {
		const struct mlx5_wqe_data_seg *units = queue_entry(sends, sends->next + i);
		if (be32toh(units[config.inline_headers ? 3 : 2].lkey) == key)
			return true;
	}
	for (uint16_t i = receives->failed ? 0 : queue_pending(receives); i--;)
		if (be32toh(receive_segments(qp, receives->next + i)->lkey) == key)
			return true;
	return false;
}
