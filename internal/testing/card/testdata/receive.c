// Puts frames from the wire into receive WQEs.
#include "card.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum { TURN = 64, MAX_TARGETS = 64 };

// count_drops overwrites the counter in place, so that a reader never finds it empty.
static void count_drops(struct device *device, uint32_t drops)
{
	count(Dropped, drops);
	int fd = sysfs_open(device, "ports/1/hw_counters/out_of_buffer", O_WRONLY);
	if (fd < 0) // the card has no such counter
		return;
	dprintf(fd, "%-10u\n", device->out_of_buffer += drops);
	close(fd);
}

const struct mlx5_wqe_data_seg *receive_segments(const struct qp *qp, uint16_t index)
{
	return (struct mlx5_wqe_data_seg *)queue_entry(&qp->receive, index) + qp->signed_wqes;
}

// scatter copies a frame to the buffers of the WQE at the head. It returns 0 or a syndrome.
static uint8_t scatter(const struct qp *qp, const struct packet *packet)
{
	const struct mlx5_wqe_data_seg *segment = receive_segments(qp, qp->receive.next);
	const struct mlx5_wqe_data_seg *end = segment - qp->signed_wqes + qp->receive.stride / sizeof *segment;
	for (size_t done = 0; done < packet->size; segment++) {
		if (segment == end || be32toh(segment->lkey) == MLX5_INVALID_LKEY)
			return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
		void *buffer = memory_resolve(qp, segment, true);
		if (!buffer)
			return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
		size_t count = MIN(packet->size - done, be32toh(segment->byte_count));
		memcpy(buffer, packet->bytes + done, count);
		done += count;
	}
	return 0;
}

// deliver returns false if the frame found no receive.
static bool deliver(struct qp *qp, const struct packet *packet, uint64_t arrived)
{
	static long arrivals;
	struct queue *queue = &qp->receive;
	if (qp->state == IBV_QPS_RESET || queue->failed || qp->device->forced_down)
		return true;
	if (!queue->available)
		return false;
	uint8_t syndrome = ++arrivals == config.fail_receive_at ? MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR : scatter(qp, packet);
	uint8_t version = packet->fields.ip_version;
	if (syndrome) {
		cq_fail(qp, queue, syndrome);
	} else {
		struct mlx5_cqe64 entry = {
			.hds_ip_ext = packet_check(packet),
			.l4_hdr_type_etc = (version == 4 ? MLX5_CQE_L3_HDR_TYPE_IPV4 : version == 6 ? MLX5_CQE_L3_HDR_TYPE_IPV6 : 0) << 2,
			.byte_cnt = htobe32(packet->size),
			.timestamp = htobe64(clock_ticks(arrived)),
		};
		count(Received, 1);
		cq_complete(qp, queue, &entry, MLX5_CQE_RESP_SEND);
	}
	queue->next++;
	queue->available--;
	return true;
}

// A turn uses only the receives that were posted before it, so a backlog of frames
// overflows a short queue however fast the program posts again.
static void begin_turn(const struct device *device)
{
	EACH(struct qp, qp, QP)
		if (qp->device == device && qp->flows && !qp->receive.failed)
			flight_lend(qp, qp->receive.available = queue_pending(&qp->receive));
}

bool receive_turn(struct device *device)
{
	struct packet packet;
	uint64_t arrived = 0;
	uint32_t drops = 0;
	int done = 0;
	for (; config.mode == MODE_WIRE && done < TURN && wire_receive(device, &packet, &arrived); done++) {
		if (!done)
			begin_turn(device);
		struct qp *targets[MAX_TARGETS];
		for (size_t i = flow_steer(device, &packet.fields, targets, COUNT(targets)); i--;) {
			REQUIRE(packet.size <= device->mtu + ETH_HLEN + 4, "an unsegmented GSO packet arrived: make the link with card.NewLink");
			drops += !deliver(targets[i], &packet, arrived);
		}
	}
	// The socket overflows only if the whole process stands still, when a card would be out of buffers too.
	if (done && (drops += wire_overflows(device)))
		count_drops(device, drops);
	return done;
}

void receive_flush(struct qp *qp)
{
	for (; qp->receive.failed && queue_pending(&qp->receive); qp->receive.next++)
		cq_fail(qp, &qp->receive, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
}
