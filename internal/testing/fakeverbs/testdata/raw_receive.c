// The receiving half of a raw-packet QP. Frames come from a packet socket's
// ring, whose size, unlike that of a socket buffer, no sysctl limits.
#include "fake.h"
#include <arpa/inet.h>
#include <linux/if_packet.h>
#include <net/ethernet.h>
#include <sys/mman.h>
#include <time.h>

enum { RING_BYTES = 32 << 20, BLOCK_BYTES = 128 << 10, SLOT_HEADROOM = 128, TAG_BYTES = 4 };

void open_receive_ring(struct qp *qp)
{
	struct raw *raw = qp->raw;
	if (raw->ring || raw->out < 0)
		return;
	for (raw->slot_bytes = 2048; raw->slot_bytes < raw->mtu + SLOT_HEADROOM; raw->slot_bytes *= 2)
		;
	struct tpacket_req ring = {BLOCK_BYTES, RING_BYTES / BLOCK_BYTES, raw->slot_bytes, RING_BYTES / raw->slot_bytes};
	struct sockaddr_ll link = {AF_PACKET, htons(ETH_P_ALL), if_nametoindex(qp->device->interface)};
	raw->in = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
	REQUIRE(link.sll_ifindex && !setsockopt(raw->in, SOL_PACKET, PACKET_VERSION, &(int){TPACKET_V2}, sizeof(int)) &&
		!setsockopt(raw->in, SOL_PACKET, PACKET_IGNORE_OUTGOING, &(int){1}, sizeof(int)) &&
		!setsockopt(raw->in, SOL_PACKET, PACKET_RX_RING, &ring, sizeof ring) &&
		(raw->ring = mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, raw->in, 0)) != MAP_FAILED &&
		!bind(raw->in, (struct sockaddr *)&link, sizeof link), "listen on %s: %m", qp->device->interface);
	wake_engine();
}

void close_receive_ring(struct raw *raw)
{
	if (!raw->ring)
		return;
	munmap(raw->ring, RING_BYTES);
	close(raw->in);
}

// finish_checksum does what the sender's kernel left to a card that a veth does
// not have. The field holds the sum of the pseudo-header.
static void finish_checksum(uint8_t *frame, size_t bytes)
{
	uint8_t *ip = frame + ETH_HLEN;
	bool v4 = ip[0] >> 4 == 4;
	uint8_t *udp = ip + (v4 ? (ip[0] & 15) * 4 : 40);
	if (udp + 8 > frame + bytes || ip[v4 ? 9 : 6] != IPPROTO_UDP)
		return;
	uint32_t sum = 0;
	for (size_t i = 0; udp + i < frame + bytes; i++)
		sum += udp[i] << (i % 2 ? 0 : 8);
	sum = 0xffff - sum % 0xffff;
	udp[6] = sum >> 8;
	udp[7] = sum;
}

// as_on_wire rebuilds the frame that a card would have seen, and returns its length.
static size_t as_on_wire(const struct tpacket2_hdr *slot, uint8_t *frame)
{
	size_t bytes = MIN(slot->tp_snaplen, MAX_FRAME - TAG_BYTES);
	memset(frame, 0, ETH_ZLEN);
	memcpy(frame, (uint8_t *)slot + slot->tp_mac, bytes);
	if (slot->tp_status & TP_STATUS_CSUMNOTREADY)
		finish_checksum(frame, bytes);
	if (slot->tp_status & TP_STATUS_VLAN_VALID) {
		memmove(frame + 12 + TAG_BYTES, frame + 12, bytes - 12);
		memcpy(frame + 12, (uint16_t[]){htons(slot->tp_vlan_tpid), htons(slot->tp_vlan_tci)}, TAG_BYTES);
		bytes += TAG_BYTES;
	}
	return MAX(bytes, ETH_ZLEN);
}

static uint64_t arrival(const struct tpacket2_hdr *slot)
{
	static int64_t monotonic_at_epoch;
	if (!monotonic_at_epoch) {
		struct timespec wall;
		clock_gettime(CLOCK_REALTIME, &wall);
		monotonic_at_epoch = now() - (wall.tv_sec * 1000000000ll + wall.tv_nsec);
	}
	return MAX(nic.started, slot->tp_sec * 1000000000ull + slot->tp_nsec + monotonic_at_epoch);
}

// deliver returns false if the frame was for the QP and found no receive.
static bool deliver(struct qp *qp, const struct tpacket2_hdr *slot)
{
	static uint8_t frame[MAX_FRAME];
	size_t bytes = as_on_wire(slot, frame);
	if (qp->ibv.state == IBV_QPS_ERR || qp->device->port_down || !steered(qp, frame, bytes))
		return true;
	REQUIRE(slot->tp_len <= qp->raw->mtu + ETH_HLEN + TAG_BYTES, "an unsegmented GSO packet arrived: make the link with fakeverbs.NewLink");
	if (qp->receives.done == qp->receives.head)
		return false;
	enum ibv_wc_status status = check_receive(qp, bytes);
	if (!status)
		dma_write(request_at(&qp->receives, qp->receives.done)->sge.addr, frame, bytes);
	finish_receive(qp, status, bytes, arrival(slot));
	return true;
}

void receive_frames(struct qp *qp)
{
	struct raw *raw = qp->raw;
	if (!raw->ring)
		return;
	unsigned slots = RING_BYTES / raw->slot_bytes, seen = 0, drops = 0;
	for (; seen < slots; seen++, raw->slot = (raw->slot + 1) % slots) {
		struct tpacket2_hdr *slot = (struct tpacket2_hdr *)(raw->ring + raw->slot * raw->slot_bytes);
		if (!(__atomic_load_n(&slot->tp_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER))
			break;
		drops += !deliver(qp, slot);
		__atomic_store_n(&slot->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
	}
	// The ring overflows only if the whole process stands still, when a card would be out of buffers too.
	struct tpacket_stats overflow;
	if (seen && raw->flows && !getsockopt(raw->in, SOL_PACKET, PACKET_STATISTICS, &overflow, &(socklen_t){sizeof overflow}))
		drops += overflow.tp_drops;
	if (drops)
		count_drops(qp->device, drops);
}
