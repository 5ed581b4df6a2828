// Devices, their attributes and their asynchronous events.
#include "fake.h"
#include <sys/eventfd.h>

struct context *context_of(struct ibv_context *ibv)
{
	struct context *context = (struct context *)((char *)ibv - offsetof(struct context, verbs.context));
	check_alive(&context->life, "device");
	return context;
}

struct ibv_device **ibv_get_device_list(int *length)
{
	LOCKED;
	configure();
	if (nic.no_kernel)
		return REFUSE(ENOSYS);
	struct ibv_device **list = calloc(nic.device_count + 1, sizeof *list);
	for (int i = 0; i < nic.device_count; i++) {
		describe(&nic.devices[i]);
		list[i] = &nic.devices[i].ibv;
	}
	if (length)
		*length = nic.device_count;
	count(Open, 1);
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
	count(Open, -1);
	free(list);
}

int ibv_query_device(struct ibv_context *ibv, struct ibv_device_attr *attr)
{
	*attr = (struct ibv_device_attr){
		.fw_ver = "1.0.fake", .max_mr_size = UINT64_MAX, .max_qp_wr = nic.max_depth, .max_cqe = nic.max_cq_depth,
		.max_sge = 1, .max_pkeys = 2, .phys_port_cnt = 1,
	};
	return 0;
}

static int query_device_ex(struct ibv_context *ibv, const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t bytes)
{
	LOCKED;
	context_of(ibv);
	REQUIRE(bytes >= sizeof attr->orig_attr && !(input && input->comp_mask), "bad arguments to query_device_ex");
	struct ibv_device_attr_ex all = {.hca_core_clock = nic.clock_khz, .completion_timestamp_mask = nic.clock_khz ? nic.clock_mask : 0};
	ibv_query_device(ibv, &all.orig_attr);
	memset(attr, 0, bytes);
	memcpy(attr, &all, MIN(bytes, sizeof all));
	return 0;
}

uint16_t lid_of(const struct device *device) { return device->fabric == INFINIBAND ? 1 + (device - nic.devices) : 0; }

static int query_port(struct ibv_context *ibv, uint8_t port, struct ibv_port_attr *attr, size_t bytes)
{
	enum { ROCE_HEADERS = 96, WIDTH_4X = 2, SPEED_25G = 32 };
	LOCKED;
	struct device *device = context_of(ibv)->device;
	if (port != 1)
		return EINVAL;
	bool ethernet = device->fabric == ROCE || device->fabric == IWARP;
	struct ibv_port_attr all = {
		.state = port_is_up(device) ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
		.max_mtu = IBV_MTU_4096, .active_mtu = IBV_MTU_4096, .max_msg_sz = 1 << 30,
		.gid_tbl_len = GID_TABLE, .pkey_tbl_len = 2, .lid = lid_of(device),
		.active_width = WIDTH_4X, .active_speed = SPEED_25G,
		.link_layer = ethernet ? IBV_LINK_LAYER_ETHERNET : device->fabric == EFA ? IBV_LINK_LAYER_UNSPECIFIED : IBV_LINK_LAYER_INFINIBAND,
		.flags = device->fabric == ROCE ? IBV_QPF_GRH_REQUIRED : 0,
	};
	int mtu = ethernet ? interface_mtu(device) : 0;
	while (mtu && all.active_mtu > IBV_MTU_256 && (128 << all.active_mtu) + ROCE_HEADERS > mtu)
		all.active_mtu--;
	memset(attr, 0, bytes);
	memcpy(attr, &all, MIN(bytes, sizeof all));
	return 0;
}

int _ibv_query_gid_ex(struct ibv_context *ibv, uint32_t port, uint32_t index, struct ibv_gid_entry *entry, uint32_t flags,
		      size_t bytes)
{
	LOCKED;
	struct device *device = context_of(ibv)->device;
	if (port != 1 || flags || bytes < sizeof *entry || index >= GID_TABLE)
		return EINVAL;
	if (index >= device->gid_count)
		return ENODATA;
	*entry = device->gids[index];
	return 0;
}

int ibv_get_pkey_index(struct ibv_context *ibv, uint8_t port, __be16 key)
{
	if (key == 0xffff)
		return 0;
	errno = ENOENT;
	return context_of(ibv)->device->fabric == INFINIBAND && key == htobe16(0x8001) ? 1 : -1;
}

static int query_rt_values(struct ibv_context *ibv, struct ibv_values_ex *values)
{
	LOCKED;
	context_of(ibv);
	REQUIRE(values->comp_mask == IBV_VALUES_MASK_RAW_CLOCK, "query_rt_values with mask %#x", values->comp_mask);
	if (!nic.clock_khz)
		return EOPNOTSUPP;
	values->raw_clock = (struct timespec){.tv_nsec = ticks_at(now())}; // as mlx5 does
	return 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	LOCKED;
	struct context *context = calloc(1, sizeof *context);
	context->device = (struct device *)device;
	context->verbs = (struct verbs_context){
		.query_port = query_port, .query_device_ex = query_device_ex, .query_rt_values = query_rt_values,
		.create_cq_ex = create_cq_ex,
		.ibv_create_flow = create_flow, .ibv_destroy_flow = destroy_flow,
		.sz = sizeof context->verbs,
		.context = {
			.device = device, .cmd_fd = -1, .async_fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE),
			.num_comp_vectors = 1, .abi_compat = __VERBS_ABI_IS_EXTENDED,
			.ops = {
				.poll_cq = poll_cq, .req_notify_cq = req_notify_cq,
				.post_send = post_send, .post_recv = post_recv,
			},
		},
	};
	born(&context->life);
	LINK(context, nic.contexts);
	return &context->verbs.context;
}

static int unacknowledged; // a port event does not name its device, so all count together

int ibv_close_device(struct ibv_context *ibv)
{
	LOCKED;
	struct context *context = context_of(ibv);
	bury(&context->life, "device");
	UNLINK(context, nic.contexts);
	REQUIRE(nic.contexts || !unacknowledged, "device closed with an unacknowledged event");
	close(ibv->async_fd);
	return 0;
}

void take_port_down(struct device *device)
{
	device->port_down = true;
	EACH(context, nic.contexts)
		if (context->device == device) {
			context->events[context->raised++ % MAX_EVENTS] = IBV_EVENT_PORT_ERR;
			eventfd_write(context->verbs.context.async_fd, 1);
		}
}

int ibv_get_async_event(struct ibv_context *ibv, struct ibv_async_event *event)
{
	eventfd_t one;
	if (eventfd_read(ibv->async_fd, &one)) // blocks, unless the caller has changed that
		return -1;
	LOCKED;
	struct context *context = context_of(ibv);
	event->element.port_num = 1;
	event->event_type = context->events[context->taken++ % MAX_EVENTS];
	unacknowledged++;
	return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	LOCKED;
	REQUIRE(unacknowledged-- > 0, "an event was acknowledged twice");
}
