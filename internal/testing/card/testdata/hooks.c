// The libc functions that are replaced. An open device is really /dev/null: a
// character device whose ioctl gives ENOTTY, so that libibverbs uses write().
#include "card.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

// NEXT is libc's function.
#define NEXT(name) ({ \
	static __typeof__(name) *_Atomic found; \
	if (!found) \
		found = dlsym(RTLD_NEXT, #name); \
	found; \
})

// What a descriptor stands for. Card n has UVERBS + n.
enum node { NOT_OURS, RDMA_CM, UVERBS };

static _Atomic uint8_t nodes[1 << 16]; // by descriptor

static enum node node_at(const char *path)
{
	const char folder[] = "/dev/infiniband/";
	int index;
	if (strncmp(path, folder, strlen(folder)) || !configured())
		return NOT_OURS;
	if (!strcmp(path + strlen(folder), "rdma_cm"))
		return RDMA_CM;
	REQUIRE(sscanf(path + strlen(folder), "uverbs%d", &index) == 1 && index < config.device_count, "%s is a real device", path);
	return UVERBS + index;
}

static enum node node_of(int fd) { return (size_t)fd < COUNT(nodes) ? nodes[fd] : NOT_OURS; }

struct device *device_of(int file) { return &config.devices[node_of(file) - UVERBS]; }

// Through netlink, libibverbs would list the host's real devices.
EXPORTED int socket(int domain, int type, int protocol)
{
	if (domain != AF_NETLINK || protocol != NETLINK_RDMA)
		return NEXT(socket)(domain, type, protocol);
	errno = EPROTONOSUPPORT;
	return -1;
}

EXPORTED void *dlopen(const char *name, int flags)
{
	bool hidden = name && !strcmp(name, "libmlx5.so.1") && configured() && config.no_libmlx5;
	return NEXT(dlopen)(hidden ? "/nonexistent/libmlx5.so.1" : name, flags);
}

EXPORTED int stat(const char *path, struct stat *status)
{
	return NEXT(stat)(node_at(path) ? "/dev/null" : path, status);
}

EXPORTED int open(const char *path, int flags, ...)
{
	va_list arguments;
	va_start(arguments, flags);
	mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
	va_end(arguments);
	enum node node = node_at(path);
	int fd = NEXT(open)(node ? "/dev/null" : path, flags, mode);
	if (node && (size_t)fd < COUNT(nodes))
		nodes[fd] = node;
	return fd;
}

EXPORTED int close(int fd)
{
	if (node_of(fd)) {
		card_lock();
		objects_close(fd);
		card_unlock();
		nodes[fd] = NOT_OURS;
	}
	return NEXT(close)(fd);
}

EXPORTED ssize_t write(int fd, const void *bytes, size_t size)
{
	enum node node = node_of(fd);
	if (!node)
		return NEXT(write)(fd, bytes, size);
	int before = errno;
	card_lock();
	int error = (node == RDMA_CM ? cm_write : uverbs_write)(fd, bytes, size);
	card_unlock();
	errno = error ? error : before;
	return error ? -1 : (ssize_t)size;
}

EXPORTED void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	if (node_of(fd) < UVERBS || flags & MAP_ANONYMOUS)
		return NEXT(mmap)(address, size, protection, flags, fd, offset);
	switch (offset / getpagesize() >> 8 & 0xff) {
	case MLX5_IB_MMAP_CORE_CLOCK:
		return NEXT(mmap)(address, size, protection, flags, clock_page(), 0);
	case MLX5_IB_MMAP_REGULAR_PAGE:
	case MLX5_IB_MMAP_NC_PAGE:
	case MLX5_IB_MMAP_ALLOC_WC: // doorbell registers, which nothing reads
		return NEXT(mmap)(address, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	}
	errno = EINVAL;
	return MAP_FAILED;
}

EXPORTED int pthread_spin_init(pthread_spinlock_t *lock, int shared)
{
	instant_on_spin_init(lock);
	return NEXT(pthread_spin_init)(lock, shared);
}

EXPORTED int pthread_spin_lock(pthread_spinlock_t *lock)
{
	if (config.mode == MODE_INSTANT)
		instant_on_spin_lock(lock);
	return NEXT(pthread_spin_lock)(lock);
}
