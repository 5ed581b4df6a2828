// Protection domains, memory regions, and the device's access to memory.
#include "fake.h"
#include <sys/mman.h>
#include <sys/uio.h>

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	LOCKED;
	struct pd *pd = calloc(1, sizeof *pd);
	pd->ibv.context = context;
	context_of(context)->life.users++;
	born(&pd->life);
	return &pd->ibv;
}

int ibv_dealloc_pd(struct ibv_pd *ibv)
{
	LOCKED;
	bury(&((struct pd *)ibv)->life, "PD");
	context_of(ibv->context)->life.users--;
	return 0;
}

// pin counts memory against the memlock limit, or sets errno as the kernel does.
bool pin(size_t bytes)
{
	if (nic.memlock && nic.pinned + bytes > nic.memlock) {
		errno = ENOMEM;
		return false;
	}
	nic.pinned += bytes;
	return true;
}

static void *page_of(void *address) { return (char *)address - (uintptr_t)address % getpagesize(); }

// copy fails where memcpy would crash. Where the system call is barred, it is memcpy.
static bool copy(void *to, const void *from, size_t bytes)
{
	ssize_t copied = process_vm_readv(getpid(), &(struct iovec){to, bytes}, 1, &(struct iovec){(void *)from, bytes}, 1, 0);
	if (copied < 0 && errno != EFAULT)
		return memcpy(to, from, bytes);
	return copied == bytes;
}

static bool mapped(char *start, size_t bytes)
{
	char byte;
	return msync(page_of(start), start + bytes - (char *)page_of(start), MS_ASYNC) == 0 &&
	       copy(&byte, start, 1) && copy(&byte, start + bytes - 1, 1);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t bytes, uint64_t iova, unsigned access)
{
	static uint32_t next_key = 0x1001;
	LOCKED;
	check_alive(&((struct pd *)pd)->life, "PD");
	REQUIRE(!(access & ~(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING)), "memory opened to peers: access %#x", access);
	REQUIRE(iova == (uintptr_t)start, "a region's iova is not its address");
	if (!bytes)
		return REFUSE(EINVAL);
	if (!mapped(start, bytes))
		return REFUSE(EFAULT);
	size_t pinned = roundup((char *)start + bytes - (char *)page_of(start), getpagesize());
	if (!pin(pinned))
		return NULL;
	struct mr *mr = malloc(sizeof *mr);
	*mr = (struct mr){{pd->context, pd, start, bytes, .lkey = next_key += 0x100}, .access = access, .pinned = pinned};
	born(&mr->life);
	LINK(mr, nic.mrs);
	((struct pd *)pd)->life.users++;
	count(Registrations, 1);
	count(RegisteredBytes, bytes);
	return &mr->ibv;
}

static bool uses_key(const struct queue *queue, uint32_t key)
{
	for (uint64_t position = queue->tail; position < queue->head; position++)
		if (!request_at(queue, position)->copy && request_at(queue, position)->sge.lkey == key)
			return true;
	return false;
}

int ibv_dereg_mr(struct ibv_mr *ibv)
{
	LOCKED;
	struct mr *mr = (struct mr *)ibv;
	bury(&mr->life, "MR");
	EACH(qp, nic.qps)
		REQUIRE(qp->ibv.state == IBV_QPS_ERR || !(uses_key(&qp->sends, ibv->lkey) || uses_key(&qp->receives, ibv->lkey)),
			"memory deregistered while in flight");
	REQUIRE(mapped(ibv->addr, ibv->length), "memory unmapped while registered");
	UNLINK(mr, nic.mrs);
	((struct pd *)ibv->pd)->life.users--;
	nic.pinned -= mr->pinned;
	return 0;
}

void check_buffer(struct ibv_pd *pd, const struct ibv_sge *sge, unsigned access)
{
	if (!sge->length) // mlx5 leaves such an entry out
		return;
	EACH(mr, nic.mrs) {
		if (mr->ibv.lkey != sge->lkey)
			continue;
		uint64_t offset = sge->addr - (uintptr_t)mr->ibv.addr;
		REQUIRE(mr->ibv.pd == pd, "lkey %#x belongs to another PD", sge->lkey);
		REQUIRE(offset <= mr->ibv.length && sge->length <= mr->ibv.length - offset,
			"%u bytes at offset %ld lie outside their region of %zu", sge->length, offset, mr->ibv.length);
		REQUIRE((mr->access & access) == access, "receive into a read-only region");
		return;
	}
	violation("unknown lkey %#x", sge->lkey);
}

void dma_read(void *to, uint64_t from, size_t bytes) { REQUIRE(copy(to, (void *)from, bytes), "memory unmapped while in flight"); }

void dma_write(uint64_t to, const void *from, size_t bytes) { REQUIRE(copy((void *)to, from, bytes), "memory unmapped while in flight"); }

// digest changes with any one word of the data. It can be taken in parts of whole words.
static uint64_t digest_on(uint64_t sum, const uint8_t *data, size_t bytes)
{
	for (size_t at = 0; at < bytes; at += 8) {
		uint64_t word = 0;
		bytes - at >= 8 ? memcpy(&word, data + at, 8) : memcpy(&word, data + at, bytes - at);
		sum = ((sum << 29 | sum >> 35) ^ word) * 0x9e3779b97f4a7c15;
	}
	return sum;
}

uint64_t digest(const void *data, size_t bytes) { return digest_on(1, data, bytes); }

uint64_t digest_in_flight(const struct ibv_sge *sge)
{
	static uint8_t part[1 << 16];
	uint64_t sum = digest(NULL, 0);
	for (size_t at = 0; at < sge->length; at += sizeof part) {
		size_t bytes = MIN(sizeof part, sge->length - at);
		dma_read(part, sge->addr + at, bytes);
		sum = digest_on(sum, part, bytes);
	}
	return sum;
}
