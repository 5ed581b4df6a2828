// A strict libibverbs for tests. docs/contributing/verbs-testing.md says what it does.
//
// One lock guards everything. Exported calls and provider operations take it
// with LOCKED; all other functions expect it to be held. Destroyed objects are
// marked and never freed, so that a later use is caught.
#pragma once
#include <errno.h>
#include <infiniband/verbs.h>
#include <net/if.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "report.h"

// verbs.h wraps these in macros for its callers.
#undef ibv_query_port
#undef ibv_reg_mr

#pragma GCC visibility push(hidden)

enum { MAX_DEVICES = 8, GID_TABLE = 64, MAX_EVENTS = 16 };
#define NEVER UINT64_MAX

// config.c

#define SETTINGS(X) \
	X(no_kernel) X(memlock) X(latency_ns) X(max_depth) X(max_cq_depth) X(max_inline) \
	X(clock_khz) X(clock_mask) X(clock_start) X(fail_at) X(port_down_at) X(refuse_at) X(fail_polls)

enum fabric { ROCE, INFINIBAND, IWARP, EFA };

struct device {
	struct ibv_device ibv;
	char interface[IF_NAMESIZE];
	int fabric, raw_qps, port_down;
	struct ibv_gid_entry gids[GID_TABLE];
	int gid_count;
};

struct nic {
#define X(name) uint64_t name;
	SETTINGS(X)
#undef X
	bool configured;
	const char *folder, *fabric;
	struct device devices[MAX_DEVICES];
	int device_count;
	uint64_t started, pinned;
	uint64_t posted, taken_up; // ordinals, for the injected faults
	struct context *contexts;
	struct mr *mrs;
	struct cq *cqs;
	struct qp *qps;
};
extern struct nic nic;

void configure(void);
uint64_t now(void); // monotonic, in nanoseconds
uint64_t ticks_at(uint64_t time);
int lock(void);
void unlock(int *);
#define LOCKED __attribute__((cleanup(unlock), unused)) int held = lock()
#define REFUSE(error) (errno = (error), NULL)
#define EACH(item, list) for (typeof(list) item = list; item; item = item->next)
#define LINK(item, list) (item->next = list, list = item)
#define UNLINK(item, list) \
	for (typeof(item) *link = &list; *link; link = &(*link)->next) \
		if (*link == item) { \
			*link = item->next; \
			break; \
		}

// What every object has. Users are the objects that must be destroyed before it.
struct life {
	bool alive;
	int users;
};
void born(struct life *);
void check_alive(const struct life *, const char *what);
void bury(struct life *, const char *what);

// device.c, interface.c

struct context {
	struct verbs_context verbs;
	struct life life;
	struct context *next;
	struct device *device;
	enum ibv_event_type events[MAX_EVENTS];
	unsigned raised, taken;
};
struct context *context_of(struct ibv_context *);
void take_port_down(struct device *);
void describe(struct device *);
int interface_mtu(const struct device *); // 0 if there is no such interface
bool port_is_up(const struct device *);
uint16_t lid_of(const struct device *);

// memory.c

struct pd {
	struct ibv_pd ibv;
	struct life life;
};
struct mr {
	struct ibv_mr ibv;
	struct life life;
	struct mr *next;
	unsigned access;
	size_t pinned;
};
bool pin(size_t bytes);
void check_buffer(struct ibv_pd *, const struct ibv_sge *, unsigned access);
void dma_read(void *to, uint64_t from, size_t bytes);
void dma_write(uint64_t to, const void *from, size_t bytes);
uint64_t digest(const void *data, size_t bytes);
uint64_t digest_in_flight(const struct ibv_sge *);

// cq.c

struct completion {
	struct ibv_wc wc;
	struct qp *qp;
	bool of_send;
	uint64_t position, ticks; // the request's place in its queue; the device's clock
};
struct cq {
	struct ibv_cq_ex ibv; // begins as struct ibv_cq
	struct life life;
	struct cq *next;
	struct completion *ring, current;
	uint64_t head, tail;
	bool armed, polling;
	unsigned events_waiting, events_taken;
};
void complete(struct qp *, bool of_send, uint64_t position, enum ibv_wc_status, uint32_t bytes, uint64_t time);
void forget_completions(struct cq *, struct qp *);
int poll_cq(struct ibv_cq *, int, struct ibv_wc *);
int req_notify_cq(struct ibv_cq *, int);
struct ibv_cq_ex *create_cq_ex(struct ibv_context *, struct ibv_cq_init_attr_ex *);

// qp.c, post.c

struct request {
	uint64_t id, due, digest;
	struct ibv_sge sge;
	bool signalled;
	void *copy; // the bytes of an inline send
};
// Requests from tail to done are finished but not yet polled; those from done to head wait for the device.
struct queue {
	struct request *ring;
	uint64_t depth, head, done, tail;
};
static inline struct request *request_at(const struct queue *queue, uint64_t position)
{
	return &queue->ring[position % queue->depth];
}
struct qp {
	struct ibv_qp ibv;
	struct life life;
	struct qp *next;
	struct device *device;
	struct queue sends, receives;
	uint32_t max_inline;
	bool signal_all;
	size_t pinned;
	struct ibv_qp_attr attr;
	struct rc *rc; // NULL for a raw-packet QP
};
void fail_qp(struct qp *);
int post_send(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
int post_recv(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **);
bool take_up_send(struct qp *);
void finish_send(struct qp *, enum ibv_wc_status);
enum ibv_wc_status check_receive(struct qp *, uint32_t bytes);
void finish_receive(struct qp *, enum ibv_wc_status, uint32_t bytes, uint64_t time);
void retire(const struct completion *);

// engine.c

// What a QP waits for before it can get further.
enum { WAIT_FDS = 2 };
struct wait {
	uint64_t until;
	struct pollfd fds[WAIT_FDS];
};
struct wait advance(struct qp *);
void wake_engine(void);
void wake_engine_by(uint64_t time);

// raw.c

int open_raw(struct qp *);
void send_frames(struct qp *, struct wait *);
struct ibv_flow *create_flow(struct ibv_qp *, struct ibv_flow_attr *);
int destroy_flow(struct ibv_flow *);

// rc.c

int open_rc(struct qp *);
void listen_rc(struct qp *);
void close_rc(struct qp *);
void advance_rc(struct qp *, struct wait *);

#pragma GCC visibility pop
