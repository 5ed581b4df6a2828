// The settings, the clock, the lock, and the lives of objects.
#include "fake.h"
#include <time.h>

struct nic nic;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

int lock(void) { return pthread_mutex_lock(&mutex); }

void unlock(int *held)
{
	int error = errno;
	pthread_mutex_unlock(&mutex);
	errno = error;
}

uint64_t now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000ull + time.tv_nsec;
}

uint64_t ticks_at(uint64_t time)
{
	return (nic.clock_start + (unsigned __int128)(time - nic.started) * nic.clock_khz / 1000000) & nic.clock_mask;
}

static void apply(const char *word)
{
	struct device *d = &nic.devices[nic.device_count];
	if (nic.device_count < MAX_DEVICES &&
	    sscanf(word, "device=%63[^,],%15[^,],%d,%d,%d", d->ibv.name, d->interface, &d->fabric, &d->raw_qps, &d->port_down) == 5) {
		nic.device_count++;
		return;
	}
#define X(name) \
	if (sscanf(word, #name "=%lu", &nic.name) == 1) \
		return;
	SETTINGS(X)
#undef X
	violation("unknown setting %s", word);
}

static char *variable(const char *name)
{
	REQUIRE(getenv(name), "%s is not set", name);
	return strdup(getenv(name));
}

void configure(void)
{
	if (nic.configured)
		return;
	nic.configured = true;
	nic.started = now();
	nic.folder = open_report();
	nic.fabric = variable("FAKEVERBS_FABRIC");
	char *words = variable("FAKEVERBS"), *rest;
	for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
		apply(word);
	free(words);
}

void born(struct life *life)
{
	life->alive = true;
	count(Open, 1);
}

void check_alive(const struct life *life, const char *what) { REQUIRE(life->alive, "%s used after it was destroyed", what); }

void bury(struct life *life, const char *what)
{
	check_alive(life, what);
	REQUIRE(life->users == 0, "%s destroyed before %d of the objects that use it", what, life->users);
	life->alive = false;
	count(Open, -1);
}

// fakeverbs_reset makes the next device list read the settings again, so that
// one process can run several tests. What was left open is forgotten.
void fakeverbs_reset(void)
{
	LOCKED;
	nic = (struct nic){0};
}
