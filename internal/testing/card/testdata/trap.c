// Keeps the frames that a flow rule matches from the kernel. Each rule becomes a
// tc filter that drops them, which runs after the card's packet socket has had its copy.
#include "card.h"

#include <linux/filter.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_PROGRAM = 250, IP = ETH_HLEN, IPV6_HEADER = 40, FRAGMENT_BITS = 0x3fff };

struct program {
	struct sock_filter steps[MAX_PROGRAM];
	uint16_t length;
};

static void emit(struct program *program, uint16_t code, uint32_t operand)
{
	program->steps[program->length++] = (struct sock_filter)BPF_STMT(code, operand);
}

// demand lets the frame pass unless what a load gives has that value under the mask.
static void demand(struct program *program, uint16_t load, uint32_t offset, uint32_t value, uint32_t mask)
{
	if (!mask)
		return;
	emit(program, BPF_LD | load, offset);
	emit(program, BPF_ALU | BPF_AND | BPF_K, mask);
	emit(program, BPF_JMP | BPF_JEQ | BPF_K, value & mask);
}

static void demand_bytes(struct program *program, uint32_t offset, const uint8_t *value, const uint8_t *mask, size_t size)
{
	for (size_t i = 0; i < size; i++)
		demand(program, BPF_B | BPF_ABS, offset + i, value[i], mask[i]);
}

static void compile_ip(struct program *program, const struct fields *value, const struct fields *mask)
{
	bool v4 = value->ip_version == 4;
	demand(program, BPF_H | BPF_ABS, IP - 2, v4 ? ETH_P_IP : ETH_P_IPV6, UINT16_MAX);
	demand(program, BPF_H | BPF_ABS, IP, value->tos << (v4 ? 0 : 4), mask->tos << (v4 ? 0 : 4));
	demand(program, BPF_B | BPF_ABS, IP + (v4 ? 9 : 6), value->protocol, mask->protocol);
	demand_bytes(program, IP + (v4 ? 12 : 8), value->src_ip, mask->src_ip, v4 ? 4 : 16);
	demand_bytes(program, IP + (v4 ? 16 : 24), value->dst_ip, mask->dst_ip, v4 ? 4 : 16);
	if (v4 && (mask->src_port || mask->dst_port))
		demand(program, BPF_H | BPF_ABS, IP + 6, 0, FRAGMENT_BITS);
	v4 ? emit(program, BPF_LDX | BPF_B | BPF_MSH, IP) : emit(program, BPF_LDX | BPF_IMM, IPV6_HEADER);
	demand(program, BPF_H | BPF_IND, IP, be16toh(value->src_port), be16toh(mask->src_port));
	demand(program, BPF_H | BPF_IND, IP + 2, be16toh(value->dst_port), be16toh(mask->dst_port));
}

// The kernel has taken the VLAN tag out of the frame by the time that the filter runs.
static void compile(struct program *program, const struct fields *value, const struct fields *mask)
{
	demand_bytes(program, 0, value->dst_mac, mask->dst_mac, ETH_ALEN);
	demand_bytes(program, ETH_ALEN, value->src_mac, mask->src_mac, ETH_ALEN);
	demand(program, BPF_H | BPF_ABS, IP - 2, be16toh(value->ether_type), be16toh(mask->ether_type));
	demand(program, BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_VLAN_TAG_PRESENT, value->tagged, mask->tagged);
	demand(program, BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_VLAN_TAG, be16toh(value->vlan_tag), be16toh(mask->vlan_tag));
	if (mask->ip_version)
		compile_ip(program, value, mask);
	emit(program, BPF_RET | BPF_K, TC_ACT_SHOT);
	emit(program, BPF_RET | BPF_K, TC_ACT_UNSPEC);
	for (int i = 0; i < program->length; i++)
		if (BPF_CLASS(program->steps[i].code) == BPF_JMP)
			program->steps[i].jf = program->length - i - 2;
}

struct request {
	struct nlmsghdr header;
	struct tcmsg where;
	uint8_t attributes[sizeof(struct program) + 128];
};

static struct rtattr *add(struct request *request, uint16_t type, const void *data, size_t size)
{
	struct rtattr *attribute = (void *)((uint8_t *)request + request->header.nlmsg_len);
	*attribute = (struct rtattr){RTA_LENGTH(size), type};
	memcpy(RTA_DATA(attribute), data, size);
	request->header.nlmsg_len += RTA_SPACE(size);
	return attribute;
}

static void begin(struct request *request, uint16_t type, const char *kind, struct tcmsg where)
{
	uint16_t flags = NLM_F_REQUEST | NLM_F_ACK | (type == RTM_DELTFILTER ? 0 : NLM_F_CREATE | NLM_F_EXCL);
	*request = (struct request){{NLMSG_LENGTH(sizeof where), type, flags}, where};
	add(request, TCA_KIND, kind, strlen(kind) + 1);
}

// ask returns 0 or an error number.
static int ask(const struct request *request)
{
	struct {
		struct nlmsghdr header;
		struct nlmsgerr result;
	} answer = {.result.error = -EIO};
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	if (send(fd, request, request->header.nlmsg_len, 0) > 0)
		recv(fd, &answer, sizeof answer, 0);
	close(fd);
	return -answer.result.error;
}

static struct tcmsg filter_of(const struct device *device, uint32_t handle)
{
	enum { PRIORITY = 1 };
	return (struct tcmsg){.tcm_ifindex = wire_index(device), .tcm_handle = (uint32_t)getpid() << 16 | handle,
			      .tcm_parent = TC_H_MAJ(TC_H_INGRESS), .tcm_info = TC_H_MAKE(PRIORITY << 16, htobe16(ETH_P_ALL))};
}

void trap_add(const struct device *device, uint32_t handle, const struct fields *value, const struct fields *mask)
{
	struct request request;
	struct program program = {};
	begin(&request, RTM_NEWQDISC, "ingress",
	      (struct tcmsg){.tcm_ifindex = wire_index(device), .tcm_handle = TC_H_MAJ(TC_H_INGRESS), .tcm_parent = TC_H_INGRESS});
	ask(&request); // it may be there already
	compile(&program, value, mask);
	begin(&request, RTM_NEWTFILTER, "bpf", filter_of(device, handle));
	struct rtattr *options = add(&request, TCA_OPTIONS, "", 0);
	add(&request, TCA_BPF_OPS_LEN, &program.length, sizeof program.length);
	add(&request, TCA_BPF_OPS, program.steps, program.length * sizeof *program.steps);
	add(&request, TCA_BPF_FLAGS, &(uint32_t){TCA_BPF_FLAG_ACT_DIRECT}, sizeof(uint32_t));
	options->rta_len = (uint8_t *)&request + request.header.nlmsg_len - (uint8_t *)options;
	int error = ask(&request);
	REQUIRE(!error, "the model cannot add a tc filter, which needs the kernel's cls_bpf: %s", strerror(error));
}

void trap_remove(const struct device *device, uint32_t handle)
{
	struct request request;
	begin(&request, RTM_DELTFILTER, "bpf", filter_of(device, handle));
	ask(&request); // the interface may be gone
}
