// The card's free-running counter, and the page from which programs read it.
#include "card.h"

#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static int page_fd = -1;
static __be64 *counter;

uint64_t clock_ns(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000ull + now.tv_nsec;
}

uint64_t clock_ticks(uint64_t monotonic_ns)
{
	monotonic_ns += (int64_t)(monotonic_ns * 1e-6 * config.clock_error_ppm);
	return monotonic_ns / 1000000 * CLOCK_KHZ + monotonic_ns % 1000000 * CLOCK_KHZ / 1000000;
}

// clock_page gives a file to map, or -1. The first call precedes the card's thread.
int clock_page(void)
{
	if (counter)
		return page_fd;
	page_fd = memfd_create("card-clock", MFD_CLOEXEC);
	void *page = MAP_FAILED;
	if (!ftruncate(page_fd, getpagesize()))
		page = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, page_fd, 0);
	if (page == MAP_FAILED) {
		close(page_fd);
		return -1;
	}
	counter = page;
	clock_publish(clock_ns(CLOCK_MONOTONIC));
	return page_fd;
}

void clock_publish(uint64_t monotonic_ns)
{
	__atomic_store_n(counter, htobe64(clock_ticks(monotonic_ns)), __ATOMIC_RELAXED);
}
