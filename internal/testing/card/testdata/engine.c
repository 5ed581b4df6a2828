// The thread that plays the card. Nothing traps a doorbell, so it polls their records.
#include "card.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <time.h>

enum { // nanoseconds
	NAP = 50000,
	LONG_NAP = 1000000, // with no QP to serve
	SPIN = 1000000,     // after work in null mode, so that the sender seldom waits
	LINK_INTERVAL = 10000000,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int waiting; // callers, to whom the thread gives way
static pthread_t thread;
static bool started;

void card_lock(void)
{
	waiting++;
	pthread_mutex_lock(&lock);
	waiting--;
}

void card_unlock(void) { pthread_mutex_unlock(&lock); }

static bool turn(uint64_t now)
{
	static uint64_t link_due;
	if (now >= link_due) {
		EACH_DEVICE(device)
			device_watch_link(device);
		link_due = now + LINK_INTERVAL;
	}
	clock_publish(now);
	bool worked = false;
	EACH_DEVICE(device)
		worked |= receive_turn(device);
	EACH(struct qp, qp, QP) {
		worked |= send_turn(qp, now);
		receive_flush(qp);
	}
	EACH(struct cq, cq, CQ)
		cq_notify(cq);
	return worked;
}

static void *play(void *unused)
{
	prctl(PR_SET_NAME, "card");
	prctl(PR_SET_TIMERSLACK, 1000);
	for (uint64_t spin_until = 0;;) {
		while (waiting)
			sched_yield();
		pthread_mutex_lock(&lock);
		uint64_t now = clock_ns(CLOCK_MONOTONIC);
		bool worked = turn(now) && config.mode != MODE_INSTANT;
		struct timespec nap = {.tv_nsec = live[QP] && config.mode != MODE_INSTANT ? NAP : LONG_NAP};
		struct pollfd frames[MAX_DEVICES];
		EACH_DEVICE(device)
			frames[device - config.devices] = (struct pollfd){device->listener, POLLIN};
		pthread_mutex_unlock(&lock);
		if (worked && config.mode == MODE_NULL)
			spin_until = now + SPIN;
		if (!worked && now >= spin_until)
			ppoll(frames, config.mode == MODE_WIRE ? config.device_count : 0, &nap, NULL);
	}
	return NULL;
}

// engine_start starts the thread once. It takes none of the program's signals.
int engine_start(void)
{
	if (started)
		return 0;
	if (clock_page() < 0)
		return ENOMEM;
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	int error = pthread_create(&thread, NULL, play, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	started = !error;
	return error;
}

// engine_others_cpu_ns is the CPU time of the process, without that of the card's thread.
uint64_t engine_others_cpu_ns(void)
{
	clockid_t clock;
	uint64_t own = pthread_getcpuclockid(thread, &clock) ? 0 : clock_ns(clock);
	return clock_ns(CLOCK_PROCESS_CPUTIME_ID) - own;
}
