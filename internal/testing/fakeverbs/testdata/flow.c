// Flow steering: rules of an Ethernet, an IP and a UDP specification.
#include "fake.h"
#include <net/ethernet.h>
#include <netinet/in.h>

struct flow {
	struct ibv_flow ibv;
	struct life life;
	struct flow *next;
	struct qp *qp;
	struct ibv_flow_spec_eth eth;
	struct ibv_flow_spec_ipv4 ipv4; // one of these two has a type
	struct ibv_flow_spec_ipv6 ipv6;
	struct ibv_flow_spec_tcp_udp udp;
};

// take_spec copies the specification at the cursor if it has this type.
static bool take_spec(const char **cursor, void *spec, enum ibv_flow_spec_type type, size_t bytes)
{
	struct ibv_flow_spec found;
	memcpy(&found.hdr, *cursor, sizeof found.hdr);
	if (found.hdr.type != type)
		return false;
	REQUIRE(found.hdr.size == bytes, "flow specification %#x has size %d, not %zu", type, found.hdr.size, bytes);
	memcpy(spec, *cursor, bytes);
	*cursor += bytes;
	return true;
}

struct ibv_flow *create_flow(struct ibv_qp *ibv, struct ibv_flow_attr *attr)
{
	LOCKED;
	struct qp *qp = (struct qp *)ibv;
	check_alive(&qp->life, "QP");
	if (!qp->raw || attr->port != 1)
		return REFUSE(EINVAL);
	REQUIRE(!attr->comp_mask && !attr->flags && attr->type == IBV_FLOW_ATTR_NORMAL && attr->num_of_specs == 3, "bad flow attributes");
	struct flow *flow = calloc(1, sizeof *flow);
	const char *cursor = (char *)(attr + 1);
#define TAKE(spec, type) take_spec(&cursor, &flow->spec, IBV_FLOW_SPEC_##type, sizeof flow->spec)
	REQUIRE(TAKE(eth, ETH) && (TAKE(ipv4, IPV4) || TAKE(ipv6, IPV6)) && TAKE(udp, UDP), "a flow must be Ethernet, IP and UDP, in that order");
	REQUIRE(cursor - (char *)attr == attr->size, "a flow of %td bytes claims %d", cursor - (char *)attr, attr->size);
	open_receive_ring(qp);
	receive_frames(qp); // the rule does not reach back
	flow->ibv.context = ibv->context;
	flow->qp = qp;
	qp->life.users++;
	born(&flow->life);
	LINK(flow, qp->raw->flows);
	count(Flows, 1);
	return &flow->ibv;
}

int destroy_flow(struct ibv_flow *ibv)
{
	LOCKED;
	struct flow *flow = (struct flow *)ibv;
	bury(&flow->life, "flow");
	receive_frames(flow->qp);
	UNLINK(flow, flow->qp->raw->flows);
	flow->qp->life.users--;
	return 0;
}

static bool same(const void *field, const void *value, const void *mask, size_t bytes)
{
	for (size_t i = 0; i < bytes; i++)
		if ((((uint8_t *)field)[i] ^ ((uint8_t *)value)[i]) & ((uint8_t *)mask)[i])
			return false;
	return true;
}
#define SAME(field, spec, member) same(field, &flow->spec.val.member, &flow->spec.mask.member, sizeof flow->spec.val.member)

static int word_at(const uint8_t *bytes) { return bytes[0] << 8 | bytes[1]; }

static bool matches(const struct flow *flow, const uint8_t *frame, size_t bytes)
{
	enum { FRAGMENT_OFFSET = 0x1fff };
	bool tagged = word_at(frame + 12) == ETHERTYPE_VLAN;
	const uint8_t *type = frame + (tagged ? 16 : 12), *ip = type + 2, *udp;
	if (!SAME(frame, eth, dst_mac) || !SAME(frame + 6, eth, src_mac) || !SAME(type, eth, ether_type) ||
	    (flow->eth.mask.vlan_tag && !(tagged && SAME(frame + 14, eth, vlan_tag))))
		return false;
	if (flow->ipv4.type && word_at(type) == ETHERTYPE_IP && ip[9] == IPPROTO_UDP && !(word_at(ip + 6) & FRAGMENT_OFFSET) &&
	    SAME(ip + 12, ipv4, src_ip) && SAME(ip + 16, ipv4, dst_ip))
		udp = ip + (ip[0] & 15) * 4;
	else if (flow->ipv6.type && word_at(type) == ETHERTYPE_IPV6 && ip[6] == IPPROTO_UDP &&
		 SAME(ip + 8, ipv6, src_ip) && SAME(ip + 24, ipv6, dst_ip))
		udp = ip + 40;
	else
		return false;
	return udp + 4 <= frame + bytes && SAME(udp, udp, src_port) && SAME(udp + 2, udp, dst_port);
}

bool steered(const struct qp *qp, const uint8_t *frame, size_t bytes)
{
	EACH(flow, qp->raw->flows)
		if (matches(flow, frame, bytes))
			return true;
	return false;
}
