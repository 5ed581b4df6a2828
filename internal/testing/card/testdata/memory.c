// Protection domains, memory regions, and the check of each access.
#include "card.h"

#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

struct mr {
	struct object object;
	struct object *pd;
	uint32_t key; // the handle, and a byte that tells its reuses apart
	bool writable;
	uint8_t *start;
	uint64_t iova, length;
};

int alloc_pd(const struct command *command)
{
	struct object *pd = object_new(command->file, PD, sizeof *pd);
	if (!pd)
		return ENOMEM;
	((struct ib_uverbs_alloc_pd_resp *)command->out)->pd_handle = pd->handle;
	((struct mlx5_ib_alloc_pd_resp *)command->driver_out)->pdn = pd->handle;
	return 0;
}

int dealloc_pd(const struct command *command)
{
	return object_destroy(object_find(command->file, PD, ((const struct ib_uverbs_dealloc_pd *)command->in)->pd_handle));
}

// memory_charge tells whether that many more bytes may be pinned. It returns 0 or an error number.
int memory_charge(uint64_t bytes)
{
	struct rlimit limit = {.rlim_cur = config.memlock ?: RLIM_INFINITY};
	if (!config.memlock && !capable(CAP_IPC_LOCK))
		getrlimit(RLIMIT_MEMLOCK, &limit);
	for (enum kind kind = 0; kind < KINDS; kind++)
		for (const struct object *object = live[kind]; object; object = object->next)
			bytes += object->pinned;
	return bytes <= limit.rlim_cur ? 0 : limit.rlim_cur ? ENOMEM : EPERM;
}

// pin faults whole pages in. It does not hold them.
static int pin(uint64_t first, uint64_t size, bool writable)
{
	return memory_charge(size) ?: madvise((void *)first, size, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) ? EFAULT : 0;
}

int reg_mr(const struct command *command)
{
	static uint8_t generation;
	const struct ib_uverbs_reg_mr *in = command->in;
	const uint64_t page = getpagesize();
	struct object *pd = object_find(command->file, PD, in->pd_handle);
	bool writable = in->access_flags & IBV_ACCESS_LOCAL_WRITE;
	if (!pd || !in->length || in->start + in->length < in->start || in->start % page != in->hca_va % page)
		return EINVAL;
	STRICT(!(in->access_flags & ~(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING)), "memory opened to peers: access %#x", in->access_flags);
	if (in->access_flags & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) && !writable)
		return EINVAL;
	if (in->access_flags & IBV_ACCESS_ON_DEMAND)
		return EOPNOTSUPP;
	uint64_t first = in->start / page * page, size = roundup(in->start + in->length, page) - first;
	int error = pin(first, size, writable);
	if (error)
		return error;
	struct mr *mr = object_new(command->file, MR, sizeof *mr);
	if (!mr)
		return ENOMEM;
	*mr = (struct mr){mr->object, pd, mr->object.handle << 8 | generation++, writable, (uint8_t *)in->start, in->hca_va, in->length};
	mr->object.pinned = size;
	count(Registrations, 1);
	count(RegisteredBytes, in->length);
	object_use(&mr->object, pd);
	*(struct ib_uverbs_reg_mr_resp *)command->out =
		(struct ib_uverbs_reg_mr_resp){.mr_handle = mr->object.handle, .lkey = mr->key, .rkey = mr->key};
	return 0;
}

int dereg_mr(const struct command *command)
{
	struct mr *mr = object_find(command->file, MR, ((const struct ib_uverbs_dereg_mr *)command->in)->mr_handle);
	if (mr) {
		EACH(struct qp, qp, QP)
			STRICT(!flight_uses(qp, mr->key), "memory deregistered while in flight");
		STRICT(!msync(mr->start - (uintptr_t)mr->start % getpagesize(), mr->object.pinned, MS_ASYNC), "memory unmapped while registered");
	}
	return object_destroy((struct object *)mr);
}

// memory_read names the mistake where memcpy would crash. Where the system call is barred, it is memcpy.
void memory_read(void *to, const void *from, size_t size)
{
	ssize_t copied = process_vm_readv(getpid(), &(struct iovec){to, size}, 1, &(struct iovec){(void *)from, size}, 1, 0);
	if (copied < 0 && errno != EFAULT)
		memcpy(to, from, size);
	else
		REQUIRE(copied == size, "memory unmapped while in flight");
}

// memory_resolve gives the bytes that a segment names, or NULL if the QP may not touch them.
void *memory_resolve(const struct qp *qp, const struct mlx5_wqe_data_seg *segment, bool write)
{
	uint32_t key = be32toh(segment->lkey), size = be32toh(segment->byte_count);
	const struct mr *mr = object_find(qp->object.file, MR, key >> 8);
	uint64_t offset = mr ? be64toh(segment->addr) - mr->iova : 0;
	const char *mistake = !mr || mr->key != key                             ? "an unknown lkey"
			      : mr->pd != qp->pd                                ? "the lkey of another PD"
			      : write && !mr->writable                          ? "a read-only region"
			      : offset > mr->length || size > mr->length - offset ? "bytes outside their region"
										  : NULL;
	STRICT(!mistake, "a request names %s", mistake);
	return mistake ? NULL : mr->start + offset;
}
