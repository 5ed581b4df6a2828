// In instant mode, fills receives from a pcap file, for benchmarks.
#include "card.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { FILE_HEADER = 24, CACHE_LINE = 64 };

struct record {
	uint32_t seconds, nanoseconds, stored, length;
};

static const uint8_t *next, *end;

void feed_open(void)
{
	if (!config.feed || end)
		return;
	int fd = open(config.feed, O_RDONLY | O_CLOEXEC);
	off_t size = lseek(fd, 0, SEEK_END);
	const uint8_t *file = mmap(NULL, size, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0);
	REQUIRE(file != MAP_FAILED, "map %s: %m", config.feed);
	close(fd);
	next = file + FILE_HEADER;
	end = file + size;
}

// evict leaves bytes in memory and in no cache, as DMA does on most hosts.
static void evict(const uint8_t *bytes, size_t size)
{
#ifdef __x86_64__
	for (size_t at = 0; at < size; at += CACHE_LINE)
		__builtin_ia32_clflush(bytes + at);
#endif
}

void feed_turn(struct qp *qp, uint64_t now)
{
	struct queue *queue = &qp->receive;
	if (!qp->flows)
		return;
	uint32_t first = queue->cq->produced;
	for (uint16_t pending = queue_pending(queue); pending && next < end; pending--, queue->next++, queue->frames++) {
		struct record record;
		memcpy(&record, next, sizeof record);
		uint8_t *buffer = memory_resolve(qp, receive_segments(qp, queue->next), true);
		evict(memcpy(buffer, next + sizeof record, record.stored), record.stored);
		next += sizeof record + record.stored;
		struct mlx5_cqe64 entry = {
			.hds_ip_ext = MLX5_CQE_L2_OK | MLX5_CQE_L3_OK | MLX5_CQE_L4_OK,
			.l4_hdr_type_etc = MLX5_CQE_L3_HDR_TYPE_IPV4 << 2,
			.byte_cnt = htobe32(record.length),
			.timestamp = htobe64(clock_ticks(now + queue->cq->produced - first)),
		};
		cq_complete(qp, queue, &entry, MLX5_CQE_RESP_SEND);
	}
	for (const struct cq *cq = queue->cq; first != cq->produced; first++)
		evict(cq->ring + (size_t)(first & (cq->entries - 1)) * cq->stride, cq->stride);
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
}
