// As much of the connection manager as librdmacm needs to find the first card by its
// address. Other senders in the benchmark do that.
#include "card.h"

#include <ifaddrs.h>
#include <netinet/in.h>
#include <rdma/rdma_user_cm.h>

struct cm_id {
	struct object object;
	struct sockaddr_in address; // zero until it is bound
};

static bool on_interface(const struct sockaddr_in *wanted)
{
	struct ifaddrs *all;
	bool found = false;
	if (wanted->sin_family != AF_INET || getifaddrs(&all))
		return false;
	for (struct ifaddrs *each = all; each; each = each->ifa_next) {
		const struct sockaddr_in *address = (const void *)each->ifa_addr;
		found |= address && address->sin_family == AF_INET && address->sin_addr.s_addr == wanted->sin_addr.s_addr &&
			 !strcmp(each->ifa_name, config.devices[0].interface);
	}
	freeifaddrs(all);
	return found;
}

static int create_id(int file, const struct rdma_ucm_create_id *in)
{
	struct cm_id *id = object_new(file, CM_ID, sizeof *id);
	if (!id)
		return ENOMEM;
	((struct rdma_ucm_create_id_resp *)in->response)->id = id->object.handle;
	return 0;
}

static int destroy_id(int file, const struct rdma_ucm_destroy_id *in)
{
	((struct rdma_ucm_destroy_id_resp *)in->response)->events_reported = 0;
	return object_destroy(object_find(file, CM_ID, in->id));
}

static int bind_ip(int file, const struct rdma_ucm_bind_ip *in)
{
	struct cm_id *id = object_find(file, CM_ID, in->id);
	struct sockaddr_in address;
	memcpy(&address, &in->addr, sizeof address);
	if (!id)
		return EINVAL;
	if (!on_interface(&address))
		return ENODEV;
	id->address = address;
	return 0;
}

static int query_route(int file, const struct rdma_ucm_query *in)
{
	const struct cm_id *id = object_find(file, CM_ID, in->id);
	if (!id)
		return EINVAL;
	struct rdma_ucm_query_route_resp out = {.node_guid = id->address.sin_family ? device_guid(config.devices) : 0, .port_num = 1};
	memcpy(&out.src_addr, &id->address, sizeof id->address);
	// Without netlink the library knows no device by its index, so that is left alone.
	memcpy((void *)in->response, &out, offsetof(struct rdma_ucm_query_route_resp, ibdev_index));
	return 0;
}

int cm_write(int file, const void *bytes, size_t size)
{
	const struct rdma_ucm_cmd_hdr *header = bytes;
	if (size < sizeof *header || size < sizeof *header + header->in)
		return EINVAL;
	const void *in = header + 1;
	switch (header->cmd) {
	case RDMA_USER_CM_CMD_CREATE_ID:
		return create_id(file, in);
	case RDMA_USER_CM_CMD_DESTROY_ID:
		return destroy_id(file, in);
	case RDMA_USER_CM_CMD_BIND_IP:
		return bind_ip(file, in);
	case RDMA_USER_CM_CMD_QUERY_ROUTE:
		return query_route(file, in);
	default:
		return ENOSYS;
	}
}
