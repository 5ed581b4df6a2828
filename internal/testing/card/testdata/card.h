// A model of the mlx5 kernel driver and a ConnectX card, for raw-packet QPs.
// Unless a comment says otherwise, functions expect the card's lock to be held.
#pragma once

#include <endian.h>
#include <errno.h>
#include <net/if.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h>

#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5-abi.h>

#include "report.h"

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define EXPORTED __attribute__((visibility("default")))

// STRICT catches a mistake that a real card would answer with an error, or not notice.
#define STRICT(condition, ...) REQUIRE(config.lenient || (condition), __VA_ARGS__)

// The limits of a ConnectX-5 at 100 Gb/s.
enum {
	CLOCK_KHZ = 156250,
	MAX_DEVICES = 4,
	MAX_QUEUE = 1 << 15,
	MAX_CQ = 1 << 22,
	MAX_OBJECTS = 1 << 16,
	MAX_FRAME = 1 << 14,
	MIN_FRAME = 60,
	L2_INLINE = 18,
};

// config.c: needs no lock.

enum mode { MODE_WIRE, MODE_NULL, MODE_INSTANT };

// Options in Go says what these mean.
#define SETTINGS(X) \
	X(mode) X(inline_headers) X(no_libmlx5) X(lenient) X(max_depth) X(latency_ns) X(memlock) \
	X(max_kbps) X(rate_percent) X(no_burst) X(rate_table_full) X(no_timestamps) X(clock_error_ppm) \
	X(fail_at) X(stall_at) X(port_down_at) X(bad_entry_at) X(fail_receive_at)

// A device is one card. Its port is a network interface.
struct device {
	char interface[IF_NAMESIZE];
	int raw_qp_error, forced_down;
	bool link_up;
	int sender, listener; // packet sockets, or -1
	int flows, mtu;
	uint32_t out_of_buffer;
};

extern struct config {
#define X(name) long name;
	SETTINGS(X)
#undef X
	char *sysfs, *feed;
	struct device devices[MAX_DEVICES];
	int device_count;
} config;

#define EACH_DEVICE(name) for (struct device *name = config.devices; name < config.devices + config.device_count; name++)

bool configured(void);
int sysfs_open(const struct device *, const char *path, int flags);
bool capable(int capability);

// hooks.c: needs no lock.
struct device *device_of(int file);

// events.c: a queue of records that the program reads from a descriptor.

struct events {
	int user_fd, read_fd, write_fd;
	size_t size; // of a record, which starts with its object's user handle
};

int events_open(struct events *, size_t size);
void events_close(struct events *);
bool events_post(struct events *, const void *record);
uint32_t events_withdraw(struct events *, uint64_t user_handle);

// objects.c: handles, and what they stand for.

// Each kind may use only later ones, so this is the order of destruction.
enum kind { FLOW, QP, CQ, CHANNEL, MR, PD, CM_ID, CONTEXT, KINDS };

struct object {
	enum kind kind;
	uint32_t handle;
	int file;               // the open device that owns it
	int users;              // objects that need it
	struct object *uses[3]; // and those that it needs
	struct object *next;    // of its kind
	uint64_t pinned;        // bytes that count against the memlock limit
	void (*release)(struct object *);
};

extern struct object *live[KINDS];

#define EACH(type, name, kind) for (type *name = (type *)live[kind]; name; name = (type *)name->object.next)

void *object_new(int file, enum kind, size_t size);
void *object_find(int file, enum kind, uint32_t handle);
void object_use(struct object *user, struct object *used);
int object_destroy(struct object *);
void objects_close(int file);

struct context {
	struct object object;
	struct events async;
};

struct channel {
	struct object object;
	struct events events;
};

struct cq {
	struct object object;
	struct context *context;
	struct channel *channel; // may be NULL
	uint64_t user_handle;
	uint8_t *ring;
	__be32 *doorbell;
	uint32_t entries, stride, produced;
	uint32_t armed_at, events, async_events;
	bool armed, overrun;
};

// A flight is what the card knows of one WQE in a send queue.
struct flight {
	uint64_t due;    // when it may leave, in ns
	uint64_t digest; // of its frame when the card first saw it
	uint32_t entry;  // the number of the CQ's entry that reports it
};

// A queue is one side of a QP. The card keeps the two apart, and they fail apart.
struct queue {
	struct cq *cq;
	uint8_t *ring;
	__be32 *doorbell;
	uint32_t entries, stride;
	// These count WQEs: the first that the card has not executed, not seen, not
	// reported in a completion, and whose completion the program has not read.
	uint16_t next, noticed, reported, polled;
	uint16_t available; // receives that were posted when this turn began
	struct flight *flights;
	bool failed, stalled;
	uint64_t frames;
};

struct qp {
	struct object object;
	struct object *pd;
	struct device *device;
	int flows;
	bool signed_wqes; // a receive WQE begins with a signature
	uint32_t number, user_index;
	enum ibv_qp_state state;
	struct queue send, receive;
	uint32_t rate_kbps;
	double free_at;   // when the rate limit lets the next frame go, in ns
	uint64_t busy_ns; // the model's share of the poller's time, in instant mode
	uint64_t first_cpu_ns, first_ns; // engine_others_cpu_ns and the time at its first frame
};

// uverbs.c: the write() interface. Each part is zero-extended to its full struct.

struct command {
	int file;
	const void *in, *driver_in;
	void *out, *driver_out;
	size_t out_size, driver_out_size; // what the caller has room for
};

// A handler returns 0 or an error number.
typedef int handler(const struct command *);

int uverbs_write(int file, const void *bytes, size_t size);

// cm.c
int cm_write(int file, const void *bytes, size_t size);

// device.c
handler get_context, query_device, query_port;
struct context *context_of(int file);
__be64 device_guid(const struct device *);
void device_watch_link(struct device *);

// clock.c: needs no lock.
uint64_t clock_ns(clockid_t);
uint64_t clock_ticks(uint64_t monotonic_ns);
int clock_page(void);
void clock_publish(uint64_t monotonic_ns);

// memory.c
handler alloc_pd, dealloc_pd, reg_mr, dereg_mr;
int memory_charge(uint64_t bytes);
void memory_read(void *to, const void *from, size_t size);
void *memory_resolve(const struct qp *, const struct mlx5_wqe_data_seg *, bool write);

// cq.c
handler create_channel, create_cq, destroy_cq;
bool cq_empty(const struct cq *);
bool cq_was_read(const struct cq *, uint32_t entry);
void cq_complete(const struct qp *, const struct queue *, struct mlx5_cqe64 *, uint8_t opcode);
void cq_fail(const struct qp *, struct queue *, uint8_t syndrome);
void cq_notify(struct cq *);

// qp.c
handler create_qp, modify_qp, query_qp, destroy_qp;
void qp_note_start(struct qp *);

static inline uint16_t queue_pending(const struct queue *queue)
{
	return queue->entries ? be32toh(__atomic_load_n(queue->doorbell, __ATOMIC_ACQUIRE)) - queue->next : 0;
}

static inline void *queue_entry(const struct queue *queue, uint16_t index)
{
	return queue->ring + (size_t)(index & (queue->entries - 1)) * queue->stride;
}

// packet.c: needs no lock.

// What a flow rule can match. It has no padding, so it compares as bytes.
struct fields {
	uint8_t dst_mac[6], src_mac[6];
	__be16 ether_type, vlan_tag;
	uint8_t tagged, ip_version, protocol, tos;
	uint8_t src_ip[16], dst_ip[16];
	__be16 src_port, dst_port;
};

struct packet {
	uint8_t *bytes;
	size_t size;
	struct fields fields;
	size_t l3, l4, l4_size; // l3 and l4 are offsets, and 0 without such a header
};

void packet_parse(struct packet *);
void packet_fill_checksums(struct packet *, uint8_t flags);
uint8_t packet_check(const struct packet *);

// flow.c
handler create_flow, destroy_flow;
size_t flow_steer(const struct device *, const struct fields *, struct qp **targets, size_t room);

// trap.c
void trap_add(const struct device *, uint32_t handle, const struct fields *value, const struct fields *mask);
void trap_remove(const struct device *, uint32_t handle);

// send.c and receive.c: a turn reports whether there was work.
bool send_turn(struct qp *, uint64_t now);
uint16_t send_blocks(const struct queue *, uint16_t index);
uint8_t send_gather(const struct qp *, uint16_t index, struct packet *);
bool receive_turn(struct device *);
void receive_flush(struct qp *);
const struct mlx5_wqe_data_seg *receive_segments(const struct qp *, uint16_t index);

// flight.c: the checks of wire mode.
void flight_notice(struct qp *, uint16_t pending, uint64_t now);
uint64_t flight_due(const struct qp *);
void flight_report(struct qp *);
void flight_lend(struct qp *, uint16_t pending);
bool flight_uses(const struct qp *, uint32_t key);

// feed.c
void feed_open(void);
void feed_turn(struct qp *, uint64_t now);

// wire.c: the network interface.
bool wire_up(const struct device *);
int wire_mtu(const struct device *);
int wire_index(const struct device *);
bool wire_send(struct device *, const uint8_t *frame, size_t size);
int wire_listen(struct device *);
void wire_unlisten(struct device *);
uint32_t wire_overflows(struct device *);
bool wire_receive(struct device *, struct packet *, uint64_t *monotonic_ns);

// engine.c: the thread that plays the card.
void card_lock(void);
void card_unlock(void);
int engine_start(void);
uint64_t engine_others_cpu_ns(void);

// instant.c: the hooks need no lock.
void instant_watch(struct cq *);
void instant_forget(const struct cq *);
void instant_on_spin_init(const pthread_spinlock_t *);
void instant_on_spin_lock(const pthread_spinlock_t *);
