// Flow rules: each becomes a value and a mask over a packet's fields.
#include "card.h"

#include <linux/capability.h>
#include <netinet/in.h>

struct flow {
	struct object object;
	struct qp *qp;
	uint16_t priority; // lower goes first
	struct fields value, mask;
};

union filter {
	struct ib_uverbs_flow_eth_filter eth;
	struct ib_uverbs_flow_ipv4_filter ipv4;
	struct ib_uverbs_flow_ipv6_filter ipv6;
	struct ib_uverbs_flow_tcp_udp_filter ports;
};

// TAKE copies a field of a filter, and NEED demands a value.
#define TAKE(field, from) \
	(memcpy(&flow->value.field, &value->from, sizeof value->from), memcpy(&flow->mask.field, &mask->from, sizeof mask->from))
#define NEED(field, wanted) (flow->value.field = (wanted), flow->mask.field = UINT8_MAX)

static int add_filter(struct flow *flow, uint32_t type, const union filter *value, const union filter *mask)
{
	switch (type) {
	case IBV_FLOW_SPEC_ETH:
		TAKE(dst_mac, eth.dst_mac);
		TAKE(src_mac, eth.src_mac);
		TAKE(ether_type, eth.ether_type);
		TAKE(vlan_tag, eth.vlan_tag);
		if (mask->eth.vlan_tag)
			NEED(tagged, true);
		return 0;
	case IBV_FLOW_SPEC_IPV4: // the library sends IPV4_EXT under this type too
		NEED(ip_version, 4);
		TAKE(src_ip, ipv4.src_ip);
		TAKE(dst_ip, ipv4.dst_ip);
		TAKE(tos, ipv4.tos);
		if (mask->ipv4.proto)
			TAKE(protocol, ipv4.proto);
		return mask->ipv4.ttl || mask->ipv4.flags ? EOPNOTSUPP : 0;
	case IBV_FLOW_SPEC_IPV6:
		NEED(ip_version, 6);
		TAKE(src_ip, ipv6.src_ip);
		TAKE(dst_ip, ipv6.dst_ip);
		TAKE(tos, ipv6.traffic_class);
		if (mask->ipv6.next_hdr)
			TAKE(protocol, ipv6.next_hdr);
		return mask->ipv6.hop_limit || mask->ipv6.flow_label ? EOPNOTSUPP : 0;
	case IBV_FLOW_SPEC_TCP:
	case IBV_FLOW_SPEC_UDP:
		NEED(protocol, type == IBV_FLOW_SPEC_TCP ? IPPROTO_TCP : IPPROTO_UDP);
		TAKE(src_port, ports.src_port);
		TAKE(dst_port, ports.dst_port);
		return 0;
	default:
		return EOPNOTSUPP;
	}
}

// compile reads each specification: a header, a value and a mask. Those may be short of their struct.
static int compile(struct flow *flow, const struct ib_uverbs_flow_attr *rule)
{
	const uint8_t *at = (const uint8_t *)rule->flow_specs, *end = at + rule->size;
	for (int i = 0; i < rule->num_of_specs; i++) {
		struct ib_uverbs_flow_spec_hdr header;
		union filter value, mask;
		memcpy(&header, at, sizeof header);
		size_t half = (header.size - sizeof header) / 2;
		if (header.size < sizeof header || header.size > end - at || half > sizeof value)
			return EINVAL;
		memcpy(memset(&value, 0, sizeof value), at + sizeof header, half);
		memcpy(memset(&mask, 0, sizeof mask), at + sizeof header + half, half);
		STRICT(i > 0 || header.type == IBV_FLOW_SPEC_ETH, "a flow must begin with Ethernet: mlx5 looks only there to tell multicast");
		int error = add_filter(flow, header.type, &value, &mask);
		if (error)
			return error;
		at += header.size;
	}
	return at == end ? 0 : EINVAL;
}

static void release_flow(struct object *object)
{
	struct qp *qp = ((struct flow *)object)->qp;
	trap_remove(qp->device, object->handle);
	// The rule still applies to the frames that came while it stood.
	for (int turns = 0; turns < MAX_QUEUE && receive_turn(qp->device); turns++)
		;
	qp->flows--;
	if (!--qp->device->flows)
		wire_unlisten(qp->device);
}

int create_flow(const struct command *command)
{
	const struct ib_uverbs_create_flow *in = command->in;
	struct flow draft = {.qp = object_find(command->file, QP, in->qp_handle), .priority = in->flow_attr.priority};
	if (!capable(CAP_NET_RAW))
		return EPERM;
	if (!draft.qp || !draft.qp->receive.entries || in->flow_attr.port != 1)
		return EINVAL;
	if (in->flow_attr.type != IBV_FLOW_ATTR_NORMAL || in->flow_attr.flags)
		return EOPNOTSUPP;
	int error = compile(&draft, &in->flow_attr);
	if (error || (error = wire_listen(draft.qp->device)))
		return error;
	struct flow *flow = object_new(command->file, FLOW, sizeof *flow);
	if (!flow)
		return ENOMEM;
	draft.object = flow->object;
	*flow = draft;
	flow->object.release = release_flow;
	object_use(&flow->object, &flow->qp->object);
	trap_add(flow->qp->device, flow->object.handle, &flow->value, &flow->mask);
	flow->qp->flows++;
	flow->qp->device->flows++;
	count(Flows, 1);
	count_most(RecvDepth, flow->qp->receive.entries);
	((struct ib_uverbs_create_flow_resp *)command->out)->flow_handle = flow->object.handle;
	return 0;
}

int destroy_flow(const struct command *command)
{
	return object_destroy(object_find(command->file, FLOW, ((const struct ib_uverbs_destroy_flow *)command->in)->flow_handle));
}

static bool matches(const struct flow *flow, const struct device *device, const struct fields *fields)
{
	const uint8_t *seen = (const void *)fields, *value = (const void *)&flow->value, *mask = (const void *)&flow->mask;
	uint8_t difference = 0;
	for (size_t i = 0; i < sizeof *fields; i++)
		difference |= (seen[i] ^ value[i]) & mask[i];
	return !difference && flow->qp->device == device;
}

// flow_steer finds the first rule that matches, and lists each QP that has that same rule.
size_t flow_steer(const struct device *device, const struct fields *fields, struct qp **targets, size_t room)
{
	const struct flow *first = NULL;
	size_t count = 0;
	EACH(struct flow, flow, FLOW) // from the newest
		if ((!first || flow->priority <= first->priority) && matches(flow, device, fields))
			first = flow;
	EACH(struct flow, flow, FLOW) {
		if (!first || flow->priority != first->priority || memcmp(&flow->mask, &first->mask, sizeof flow->mask) || !matches(flow, device, fields))
			continue;
		size_t i = 0;
		while (i < count && targets[i] != flow->qp)
			i++;
		if (i == count && count < room)
			targets[count++] = flow->qp;
	}
	return count;
}
