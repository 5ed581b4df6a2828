// The device's own thread, which sends and receives while the program does something else.
#include "fake.h"
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

enum { MAX_QPS = 1024 };

static int doorbell = -1;
static uint64_t asleep_until; // 0 once the thread has been woken

struct wait advance(struct qp *qp)
{
	struct wait wait = {NEVER, {{-1}, {-1}}};
	if (qp->ibv.state != IBV_QPS_RTR && qp->ibv.state != IBV_QPS_RTS)
		return wait;
	qp->rc ? advance_rc(qp, &wait) : send_frames(qp, &wait);
	return wait;
}

// advance_all lists what the QPs wait for, and returns until when.
static uint64_t advance_all(struct pollfd *fds, int *length)
{
	LOCKED;
	uint64_t until = NEVER;
	asleep_until = 0;
	EACH(qp, nic.qps) {
		REQUIRE(*length <= (MAX_QPS - 1) * WAIT_FDS, "more than %d QPs", MAX_QPS);
		struct wait wait = advance(qp);
		until = MIN(until, wait.until);
		for (int i = 0; i < WAIT_FDS; i++)
			if (wait.fds[i].fd >= 0)
				fds[(*length)++] = wait.fds[i];
	}
	return asleep_until = until;
}

static void *run(void *unused)
{
	static struct pollfd fds[1 + MAX_QPS * WAIT_FDS];
	prctl(PR_SET_TIMERSLACK, 1000);
	for (;;) {
		int length = 1;
		fds[0] = (struct pollfd){doorbell, POLLIN};
		uint64_t until = advance_all(fds, &length), time = now(), left = MAX(until, time) - time;
		ppoll(fds, length, until == NEVER ? NULL : &(struct timespec){left / 1000000000, left % 1000000000}, NULL);
		eventfd_t rings;
		if (fds[0].revents)
			eventfd_read(doorbell, &rings);
	}
	return NULL;
}

static void start(void)
{
	sigset_t all, before; // signals are for the program's threads
	pthread_t thread;
	doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	REQUIRE(doorbell >= 0 && pthread_create(&thread, NULL, run, NULL) == 0, "cannot start the device's thread");
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void wake_engine(void)
{
	if (doorbell < 0)
		start();
	asleep_until = 0;
	eventfd_write(doorbell, 1);
}

void wake_engine_by(uint64_t time)
{
	if (time < asleep_until)
		wake_engine();
}
