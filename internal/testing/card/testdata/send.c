// Executes send WQEs: a control segment, an Ethernet segment, then data.
#include "card.h"

#include <time.h>

enum {
	UNIT = 16, // segments are multiples of this
	UNITS_MASK = 0x3f,
	MAX_WQE = (UNITS_MASK + 1) * UNIT,
	WIRE_TURN = 64, // frames, after which other queues get their turn
};

static size_t size_of(const struct mlx5_wqe_ctrl_seg *control) { return (be32toh(control->qpn_ds) & UNITS_MASK) * UNIT; }

static uint8_t opcode_of(const struct mlx5_wqe_ctrl_seg *control) { return be32toh(control->opmod_idx_opcode); }

static uint16_t blocks_of(const struct mlx5_wqe_ctrl_seg *control) { return MAX(howmany(size_of(control), MLX5_SEND_WQE_BB), 1); }

uint16_t send_blocks(const struct queue *queue, uint16_t index) { return blocks_of(queue_entry(queue, index)); }

static bool well_formed(const struct qp *qp, const struct mlx5_wqe_ctrl_seg *control, uint16_t pending)
{
	return (uint16_t)(be32toh(control->opmod_idx_opcode) >> 8) == qp->send.next && be32toh(control->qpn_ds) >> 8 == qp->number &&
	       blocks_of(control) <= pending && (opcode_of(control) == MLX5_OPCODE_SEND || opcode_of(control) == MLX5_OPCODE_NOP);
}

// fetch copies a WQE, which may wrap around the ring.
static void fetch(const struct queue *queue, uint16_t index, uint8_t *wqe, size_t size)
{
	const uint8_t *head = queue_entry(queue, index);
	size_t first = MIN(size, (size_t)(queue->ring + queue->entries * queue->stride - head));
	memcpy(wqe, head, first);
	memcpy(wqe + first, queue->ring, size - first);
}

static bool append(struct packet *packet, const void *bytes, size_t size)
{
	if (size > MAX_FRAME - packet->size)
		return false;
	memory_read(packet->bytes + packet->size, bytes, size);
	packet->size += size;
	return true;
}

// send_gather builds a WQE's frame. It returns 0 or a syndrome.
uint8_t send_gather(const struct qp *qp, uint16_t index, struct packet *packet)
{
	_Alignas(UNIT) uint8_t wqe[MAX_WQE];
	size_t size = size_of(queue_entry(&qp->send, index));
	fetch(&qp->send, index, wqe, size);
	const struct mlx5_wqe_eth_seg *ethernet = (const void *)(wqe + sizeof(struct mlx5_wqe_ctrl_seg));
	size_t at = sizeof(struct mlx5_wqe_ctrl_seg) + offsetof(struct mlx5_wqe_eth_seg, inline_hdr_start);
	size_t header = at < size ? be16toh(ethernet->inline_hdr_sz) : 0;
	if (at + header > size || (config.inline_headers && header < L2_INLINE))
		return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	memcpy(packet->bytes, wqe + at, packet->size = header);
	for (at = roundup(at + header, UNIT); at < size; at = roundup(at, UNIT)) {
		const struct mlx5_wqe_data_seg *segment = (const void *)(wqe + at);
		size_t count = be32toh(segment->byte_count) & ~MLX5_INLINE_SEG;
		const uint8_t *bytes = wqe + at + sizeof(struct mlx5_wqe_inl_data_seg);
		if (be32toh(segment->byte_count) & MLX5_INLINE_SEG) {
			if ((at += sizeof(struct mlx5_wqe_inl_data_seg) + count) > size)
				return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
		} else {
			at += sizeof *segment;
			if (!count) // which stands for 2 GiB
				return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
			if (!(bytes = memory_resolve(qp, segment, false)))
				return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
		}
		if (!append(packet, bytes, count))
			return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
	}
	if (packet->size < ETH_HLEN)
		return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
	if (ethernet->cs_flags)
		packet_fill_checksums(packet, ethernet->cs_flags);
	return 0;
}

// transmit puts the frame of the WQE at the head on the wire. It returns 0 or a syndrome.
static uint8_t transmit(struct qp *qp)
{
	enum { TAG = 4 };
	static uint8_t frame[MAX_FRAME];
	struct packet packet = {.bytes = frame};
	uint8_t syndrome = send_gather(qp, qp->send.next, &packet);
	STRICT(!syndrome, "a send WQE is malformed: syndrome %#x", syndrome);
	if (syndrome)
		return syndrome;
	STRICT(packet.size >= MIN_FRAME, "a frame of %zu bytes was not padded to %d", packet.size, MIN_FRAME);
	while (packet.size < MIN_FRAME)
		frame[packet.size++] = 0;
	bool left = !qp->device->forced_down && wire_send(qp->device, frame, packet.size);
	STRICT(left || packet.size <= wire_mtu(qp->device) + ETH_HLEN + (frame[12] == 0x81 ? TAG : 0), "a frame of %zu bytes exceeds the MTU", packet.size);
	count(left ? Frames : Lost, 1);
	count(Bytes, left ? packet.size : 0);
	count_most(SendDepth, qp->send.entries);
	// The limit runs on its own schedule, so this thread's lateness does not lower the rate.
	if (qp->rate_kbps)
		qp->free_at = MAX(qp->free_at, flight_due(qp)) + packet.size * 8e8 / qp->rate_kbps / config.rate_percent;
	return 0;
}

// inject applies the fault that is due at the next send, if any. It returns 0 or a syndrome.
static uint8_t inject(struct qp *qp)
{
	static long sends;
	if (++sends == config.port_down_at) {
		qp->device->forced_down = true;
		device_watch_link(qp->device);
	}
	if (sends == config.bad_entry_at)
		cq_complete(qp, &qp->send, &(struct mlx5_cqe64){}, MLX5_CQE_NO_PACKET);
	qp->send.stalled = sends == config.stall_at || sends == config.bad_entry_at;
	return sends == config.fail_at ? MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR : 0;
}

// execute returns 0 or a syndrome. Off the wire, it reads only the control segment.
static uint8_t execute(struct qp *qp, const struct mlx5_wqe_ctrl_seg *control, uint16_t pending)
{
	if (qp->send.failed)
		return MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
	if (!well_formed(qp, control, pending)) {
		STRICT(false, "send WQE %u has a malformed control segment", qp->send.next);
		return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
	}
	if (opcode_of(control) == MLX5_OPCODE_NOP)
		return 0;
	uint8_t syndrome = config.mode == MODE_WIRE ? inject(qp) : 0;
	if (config.mode == MODE_WIRE && !syndrome && !qp->send.stalled)
		syndrome = transmit(qp);
	qp->send.frames += !syndrome;
	return syndrome;
}

bool send_turn(struct qp *qp, uint64_t now)
{
	struct queue *queue = &qp->send;
	uint16_t pending = qp->state == IBV_QPS_RTS || queue->failed ? queue_pending(queue) : 0;
	bool wire = config.mode == MODE_WIRE && !queue->failed;
	if (wire && pending)
		flight_notice(qp, pending, now);
	else if (pending && !queue->failed)
		qp_note_start(qp);
	int done = 0, most = wire ? WIRE_TURN : MAX_QUEUE;
	for (; pending && done < most && (!wire || (!queue->stalled && MAX(qp->free_at, flight_due(qp)) <= now)); done++) {
		const struct mlx5_wqe_ctrl_seg *control = queue_entry(queue, queue->next);
		uint16_t blocks = MIN(blocks_of(control), pending); // a completion frees the WQE
		uint8_t syndrome = execute(qp, control, pending);
		if (syndrome) {
			cq_fail(qp, queue, syndrome);
		} else if (queue->stalled) {
			break;
		} else if (control->fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) {
			if (wire)
				flight_report(qp);
			struct mlx5_cqe64 entry = {
				.sop_drop_qpn = htobe32(opcode_of(control) << 24),
				.timestamp = htobe64(clock_ticks(wire ? clock_ns(CLOCK_MONOTONIC) : now)),
			};
			cq_complete(qp, queue, &entry, MLX5_CQE_REQ);
		}
		queue->next += blocks;
		pending -= blocks;
	}
	return done;
}
