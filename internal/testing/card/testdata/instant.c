// Instant mode: a card that is never behind. A thread that is about to poll an
// empty CQ first does the card's work, so its CPU time holds no waiting. The
// provider's taking of the CQ's spin lock is the cue, or else a call of card_serve.
#include "card.h"

#include <time.h>

// A turn that takes longer than this for each WQE in the ring was preempted.
enum { PLAUSIBLE_NS = 100 };

// Further CQs are served only by the card's thread.
static struct watch {
	const pthread_spinlock_t *_Atomic lock;
	struct cq *cq;
} watches[16];

static _Atomic size_t used; // none beyond these has ever been taken
static _Thread_local const pthread_spinlock_t *newest_lock;

void instant_on_spin_init(const pthread_spinlock_t *lock) { newest_lock = lock; }

// instant_watch relies on the provider making a CQ's lock just before the CQ.
void instant_watch(struct cq *cq)
{
	for (size_t i = 0; i < COUNT(watches); i++)
		if (!watches[i].lock) {
			watches[i].cq = cq;
			watches[i].lock = newest_lock;
			used = MAX(used, i + 1);
			return;
		}
}

void instant_forget(const struct cq *cq)
{
	for (size_t i = 0; i < used; i++)
		if (watches[i].cq == cq)
			watches[i].lock = NULL;
}

static void complete_sends(struct qp *qp)
{
	uint64_t start = clock_ns(CLOCK_MONOTONIC);
	send_turn(qp, start);
	uint64_t took = clock_ns(CLOCK_MONOTONIC) - start;
	if (took < (uint64_t)PLAUSIBLE_NS * qp->send.entries)
		qp->busy_ns += took;
}

// A turn of receives is long enough for the slower clock that leaves preemption out.
static void complete_receives(struct qp *qp)
{
	qp_note_start(qp);
	uint64_t start = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	feed_turn(qp, clock_ns(CLOCK_MONOTONIC));
	qp->busy_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
}

// serve works for the QPs of one CQ, or for all if that is NULL.
static void serve(const struct cq *cq)
{
	card_lock();
	EACH(struct qp, qp, QP)
		if (!cq || qp->send.cq == cq)
			qp->flows ? complete_receives(qp) : complete_sends(qp);
	card_unlock();
}

// card_serve is for a program that reads a CQ itself, and has found it empty.
EXPORTED void card_serve(void)
{
	if (config.mode == MODE_INSTANT)
		serve(NULL);
}

void instant_on_spin_lock(const pthread_spinlock_t *lock)
{
	for (size_t i = 0; i < used; i++)
		if (watches[i].lock == lock && cq_empty(watches[i].cq))
			serve(watches[i].cq);
}
