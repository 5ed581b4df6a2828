// The device and its one port: what they can do, and the state of the link.
#include "card.h"

struct context *context_of(int file)
{
	EACH(struct context, context, CONTEXT)
		if (context->object.file == file)
			return context;
	return NULL;
}

// device_guid is the node_guid in sysfs.
__be64 device_guid(const struct device *device) { return htobe64(0x020000fffe000001 + (device - config.devices)); }

void device_watch_link(struct device *device)
{
	if (device->link_up == (!device->forced_down && wire_up(device)))
		return;
	device->link_up = !device->link_up;
	struct ib_uverbs_async_event_desc event = {.element = 1, .event_type = device->link_up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR};
	EACH(struct context, context, CONTEXT)
		if (device_of(context->object.file) == device)
			events_post(&context->async, &event);
}

static void release_context(struct object *object) { events_close(&((struct context *)object)->async); }

int get_context(const struct command *command)
{
	const struct mlx5_ib_alloc_ucontext_req_v2 *request = command->driver_in;
	if (request->flags) // DevX; the provider then asks again without it
		return EOPNOTSUPP;
	int error = engine_start();
	if (error)
		return error;
	feed_open();
	device_watch_link(device_of(command->file));
	struct context *context = object_new(command->file, CONTEXT, sizeof *context);
	if (!context)
		return ENOMEM;
	if ((error = events_open(&context->async, sizeof(struct ib_uverbs_async_event_desc)))) {
		object_destroy(&context->object);
		return error;
	}
	context->object.release = release_context;
	*(struct ib_uverbs_get_context_resp *)command->out =
		(struct ib_uverbs_get_context_resp){.async_fd = context->async.user_fd, .num_comp_vectors = 1};
	struct mlx5_ib_alloc_ucontext_resp *out = command->driver_out;
	*out = (struct mlx5_ib_alloc_ucontext_resp){
		.qp_tab_size = MAX_OBJECTS,
		.bf_reg_size = 512,
		.tot_bfregs = request->total_num_bfregs,
		.cache_line_size = 64,
		.max_sq_desc_sz = 1024,
		.max_rq_desc_sz = 512,
		.max_send_wqebb = config.max_depth,
		.max_recv_wr = config.max_depth,
		.num_ports = 1,
		.comp_mask = MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_CORE_CLOCK_OFFSET,
		.response_length = MIN(sizeof *out, command->driver_out_size),
		.cqe_version = 1,
		.cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE,
		.eth_min_inline = config.inline_headers ? MLX5_USER_INLINE_MODE_L2 : MLX5_USER_INLINE_MODE_NONE,
		.log_uar_size = 12,
		.num_uars_per_page = getpagesize() >> 12,
		.num_dyn_bfregs = 1024,
	};
	return 0;
}

int query_device(const struct command *command)
{
	const uint32_t flags = IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RAW_IP_CSUM |
			       IBV_DEVICE_MANAGED_FLOW_STEERING;
	struct ib_uverbs_ex_query_device_resp *out = command->out;
	out->base = (struct ib_uverbs_query_device_resp){
		.fw_ver = 16ull << 32 | 35 << 16 | 2000,
		.node_guid = device_guid(device_of(command->file)),
		.sys_image_guid = device_guid(device_of(command->file)),
		.max_mr_size = UINT64_MAX,
		.page_size_cap = ~0xfffull,
		.vendor_id = 0x02c9,
		.vendor_part_id = 4119,
		.max_qp = MAX_OBJECTS,
		.max_qp_wr = config.max_depth,
		.device_cap_flags = flags,
		.max_sge = 30,
		.max_cq = MAX_OBJECTS,
		.max_cqe = MAX_CQ - 1,
		.max_mr = MAX_OBJECTS,
		.max_pd = MAX_OBJECTS,
		.max_pkeys = 1,
		.phys_port_cnt = 1,
	};
	out->response_length = MIN(sizeof *out, command->out_size);
	out->timestamp_mask = config.no_timestamps ? 0 : INT64_MAX;
	out->hca_core_clock = config.no_timestamps ? 0 : CLOCK_KHZ;
	out->device_cap_flags_ex = flags;
	out->raw_packet_caps = IBV_RAW_PACKET_CAP_IP_CSUM;

	struct mlx5_ib_query_device_resp *driver = command->driver_out;
	driver->response_length = MIN(sizeof *driver, command->driver_out_size);
	if (config.max_kbps)
		driver->packet_pacing_caps = (struct mlx5_packet_pacing_caps){
			.qp_rate_limit_min = 1,
			.qp_rate_limit_max = config.max_kbps,
			.supported_qpts = 1 << IBV_QPT_RAW_PACKET,
			.cap_flags = config.no_burst ? 0 : MLX5_IB_PP_SUPPORT_BURST,
		};
	return 0;
}

// roce_mtu is the largest that fits the interface's, with RoCE's headers.
static enum ibv_mtu roce_mtu(const struct device *device)
{
	enum ibv_mtu mtu = IBV_MTU_4096;
	while (mtu > IBV_MTU_256 && (128 << mtu) + 96 > wire_mtu(device))
		mtu--;
	return mtu;
}

int query_port(const struct command *command)
{
	enum { WIDTH_4X = 2, SPEED_25G = 32, PHYS_DISABLED = 3, PHYS_LINK_UP = 5 };
	if (((const struct ib_uverbs_query_port *)command->in)->port_num != 1)
		return EINVAL;
	struct device *device = device_of(command->file);
	device_watch_link(device);
	*(struct ib_uverbs_query_port_resp *)command->out = (struct ib_uverbs_query_port_resp){
		.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
		.max_msg_sz = 1 << 30,
		.gid_tbl_len = 32, // as many as sysfs.go makes
		.pkey_tbl_len = 1,
		.state = device->link_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = roce_mtu(device),
		.active_width = WIDTH_4X,
		.active_speed = SPEED_25G,
		.phys_state = device->link_up ? PHYS_LINK_UP : PHYS_DISABLED,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
		.flags = IBV_QPF_GRH_REQUIRED,
	};
	return 0;
}
