// Decodes what libibverbs writes to the device, and calls the handler.
#include "card.h"

// An entry gives the sizes of a plain command. An extended one carries its own.
struct entry {
	uint32_t code;
	handler *handle;
	size_t in_size, out_size;
	size_t skip; // leaving out these bytes makes the request a prefix of the extended one
};

#define SIZE(name) sizeof(struct ib_uverbs_##name)
#define PLAIN(code, handle, ...) {IB_USER_VERBS_CMD_##code, handle, __VA_ARGS__}
#define EXTENDED(code, handle) {IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_##code, handle, 0, 0, 0}

static const struct entry entries[] = {
	PLAIN(GET_CONTEXT, get_context, SIZE(get_context), SIZE(get_context_resp), 0),
	PLAIN(QUERY_DEVICE, query_device, SIZE(query_device), SIZE(query_device_resp), sizeof(uint64_t)),
	PLAIN(QUERY_PORT, query_port, SIZE(query_port), SIZE(query_port_resp), 0),
	PLAIN(ALLOC_PD, alloc_pd, SIZE(alloc_pd), SIZE(alloc_pd_resp), 0),
	PLAIN(DEALLOC_PD, dealloc_pd, SIZE(dealloc_pd), 0, 0),
	PLAIN(REG_MR, reg_mr, SIZE(reg_mr), SIZE(reg_mr_resp), 0),
	PLAIN(DEREG_MR, dereg_mr, SIZE(dereg_mr), 0, 0),
	PLAIN(CREATE_COMP_CHANNEL, create_channel, SIZE(create_comp_channel), SIZE(create_comp_channel_resp), 0),
	PLAIN(CREATE_CQ, create_cq, SIZE(create_cq), SIZE(create_cq_resp), sizeof(uint64_t)),
	PLAIN(DESTROY_CQ, destroy_cq, SIZE(destroy_cq), SIZE(destroy_cq_resp), 0),
	PLAIN(CREATE_QP, create_qp, SIZE(create_qp), SIZE(create_qp_resp), sizeof(uint64_t)),
	PLAIN(MODIFY_QP, modify_qp, SIZE(modify_qp), 0, 0),
	PLAIN(QUERY_QP, query_qp, SIZE(query_qp), SIZE(query_qp_resp), 0),
	PLAIN(DESTROY_QP, destroy_qp, SIZE(destroy_qp), SIZE(destroy_qp_resp), 0),
	EXTENDED(QUERY_DEVICE, query_device),
	EXTENDED(CREATE_CQ, create_cq),
	EXTENDED(CREATE_QP, create_qp),
	EXTENDED(MODIFY_QP, modify_qp),
	EXTENDED(CREATE_FLOW, create_flow),
	EXTENDED(DESTROY_FLOW, destroy_flow),
};

// A layout says where a command's parts lie. The driver's part follows the core's.
struct layout {
	const uint8_t *in;
	size_t in_size, driver_in_size;
	uint8_t *out;
	size_t out_size, driver_out_size;
};

static bool lay_out_plain(struct layout *layout, const struct entry *entry, const struct ib_uverbs_cmd_hdr *header, size_t size)
{
	const uint8_t *body = (const uint8_t *)(header + 1);
	size_t room = header->out_words * 4;
	if (header->in_words * 4 != size || size < sizeof *header + entry->in_size || room < entry->out_size)
		return false;
	*layout = (struct layout){body + entry->skip, entry->in_size - entry->skip, size - sizeof *header - entry->in_size, NULL, 0, 0};
	if (entry->out_size) {
		memcpy(&layout->out, body, sizeof layout->out);
		layout->out_size = entry->out_size;
		layout->driver_out_size = room - entry->out_size;
	}
	return true;
}

static bool lay_out_extended(struct layout *layout, const struct ib_uverbs_cmd_hdr *header, size_t size)
{
	const struct ib_uverbs_ex_cmd_hdr *more = (const void *)(header + 1);
	if (size < sizeof *header + sizeof *more)
		return false;
	*layout = (struct layout){(const uint8_t *)(more + 1), header->in_words * 8, more->provider_in_words * 8,
				  (uint8_t *)more->response, header->out_words * 8, more->provider_out_words * 8};
	return size == sizeof *header + sizeof *more + layout->in_size + layout->driver_in_size;
}

static int call(int file, handler *handle, const struct layout *layout)
{
	enum { PART = 1024 };
	_Alignas(8) uint8_t in[PART] = {}, driver_in[PART] = {}, out[PART] = {}, driver_out[PART] = {};
	if (MAX(MAX(layout->in_size, layout->driver_in_size), MAX(layout->out_size, layout->driver_out_size)) > PART)
		return E2BIG;
	memcpy(in, layout->in, layout->in_size);
	memcpy(driver_in, layout->in + layout->in_size, layout->driver_in_size);
	int error = handle(&(struct command){file, in, driver_in, out, driver_out, layout->out_size, layout->driver_out_size});
	if (!error && layout->out) {
		memcpy(layout->out, out, layout->out_size);
		memcpy(layout->out + layout->out_size, driver_out, layout->driver_out_size);
	}
	return error;
}

int uverbs_write(int file, const void *bytes, size_t size)
{
	const struct ib_uverbs_cmd_hdr *header = bytes;
	if (size < sizeof *header)
		return EINVAL;
	for (const struct entry *entry = entries; entry < entries + COUNT(entries); entry++) {
		if (entry->code != header->command)
			continue;
		struct layout layout;
		bool sound = entry->code & IB_USER_VERBS_CMD_FLAG_EXTENDED ? lay_out_extended(&layout, header, size)
									   : lay_out_plain(&layout, entry, header, size);
		bool timely = (entry->handle == get_context) == !context_of(file);
		return sound && timely ? call(file, entry->handle, &layout) : EINVAL;
	}
	return EOPNOTSUPP;
}
