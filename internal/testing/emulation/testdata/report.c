// Counters and violations. Go programs end without running exit handlers, and
// tests kill some, so the counters live in a mapped file, which processes share.
#include "report.h"
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { VIOLATION_STATUS = 86 };

static struct {
	char name[24];
	uint64_t value;
} *counters;

static const char *folder = "/nonexistent";

static int open_in_folder(const char *name, int flags)
{
	char path[PATH_MAX];
	snprintf(path, sizeof path, "%s/%s", folder, name);
	return open(path, flags | O_CLOEXEC);
}

const char *open_report(void)
{
	REQUIRE(getenv("EMULATION_FOLDER"), "EMULATION_FOLDER is not set");
	folder = strdup(getenv("EMULATION_FOLDER"));
	size_t bytes = COUNTER_COUNT * sizeof *counters;
	int fd = open_in_folder("report", O_RDWR);
	REQUIRE(fd >= 0 && ftruncate(fd, bytes) == 0, "open the report: %m");
	counters = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	REQUIRE(counters != MAP_FAILED, "map the report: %m");
	close(fd);
#define X(counter) strcpy(counters[counter].name, #counter);
	COUNTERS(X)
#undef X
	return folder;
}

void count(enum counter which, int64_t amount) { __atomic_add_fetch(&counters[which].value, amount, __ATOMIC_RELAXED); }

void record(enum counter which, uint64_t value) { __atomic_store_n(&counters[which].value, value, __ATOMIC_RELAXED); }

void count_most(enum counter which, uint64_t value)
{
	uint64_t *most = &counters[which].value, seen = __atomic_load_n(most, __ATOMIC_RELAXED);
	while (value > seen && !__atomic_compare_exchange_n(most, &seen, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
		;
}

void violation(const char *format, ...)
{
	char text[512];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(text, sizeof text, format, arguments);
	va_end(arguments);
	dprintf(STDERR_FILENO, "verbs violation: %s\n", text);
	dprintf(open_in_folder("violations", O_WRONLY | O_APPEND), "%s\n", text);
	_exit(VIOLATION_STATUS);
}
