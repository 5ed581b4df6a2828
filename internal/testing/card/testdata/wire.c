// A card's port, which is a network interface reached through packet sockets.
#include "card.h"

#include <linux/if_packet.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

// Frames arrive in a ring, whose size, unlike that of a socket's buffer, no sysctl limits.
enum { TAG = 4, RING_BYTES = 32 << 20, BLOCK_BYTES = 128 << 10, SLOT_HEADROOM = 128 };

static struct ring {
	uint8_t *memory;
	unsigned slot_bytes, slot;
} rings[MAX_DEVICES];

static struct ifreq ask(const struct device *device, unsigned long what)
{
	static int fd = -1;
	struct ifreq request = {};
	if (fd < 0)
		fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	strcpy(request.ifr_name, device->interface);
	ioctl(fd, what, &request); // a missing interface leaves zeros
	return request;
}

bool wire_up(const struct device *device) { return ask(device, SIOCGIFFLAGS).ifr_flags & IFF_RUNNING; }

int wire_mtu(const struct device *device) { return ask(device, SIOCGIFMTU).ifr_mtu; }

int wire_index(const struct device *device) { return ask(device, SIOCGIFINDEX).ifr_ifindex; }

static bool attach(const struct device *device, int fd, uint16_t protocol)
{
	struct sockaddr_ll address = {.sll_family = AF_PACKET, .sll_protocol = htobe16(protocol), .sll_ifindex = wire_index(device)};
	return address.sll_ifindex && !bind(fd, (struct sockaddr *)&address, sizeof address); // 0 would mean every interface
}

// wire_send fails if the link is down or the frame is beyond the MTU.
bool wire_send(struct device *device, const uint8_t *frame, size_t size)
{
	if (device->sender < 0)
		attach(device, device->sender = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0), 0);
	return send(device->sender, frame, size, 0) >= 0;
}

int wire_listen(struct device *device)
{
	struct ring *ring = &rings[device - config.devices];
	if (device->listener >= 0)
		return 0;
	device->mtu = wire_mtu(device);
	for (*ring = (struct ring){.slot_bytes = 2048}; ring->slot_bytes < device->mtu + SLOT_HEADROOM; ring->slot_bytes *= 2)
		;
	struct tpacket_req shape = {BLOCK_BYTES, RING_BYTES / BLOCK_BYTES, ring->slot_bytes, RING_BYTES / ring->slot_bytes};
	int fd = device->listener = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return errno;
	REQUIRE(!setsockopt(fd, SOL_PACKET, PACKET_VERSION, &(int){TPACKET_V2}, sizeof(int)) &&
		!setsockopt(fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, &(int){1}, sizeof(int)) &&
		!setsockopt(fd, SOL_PACKET, PACKET_RX_RING, &shape, sizeof shape) &&
		(ring->memory = mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) != MAP_FAILED &&
		attach(device, fd, ETH_P_ALL), "listen on %s: %m", device->interface);
	return 0;
}

void wire_unlisten(struct device *device)
{
	munmap(rings[device - config.devices].memory, RING_BYTES);
	close(device->listener);
	device->listener = -1;
}

// wire_overflows counts the frames that found the ring full since the last call.
uint32_t wire_overflows(struct device *device)
{
	struct tpacket_stats counts = {};
	getsockopt(device->listener, SOL_PACKET, PACKET_STATISTICS, &counts, &(socklen_t){sizeof counts});
	return counts.tp_drops;
}

// as_on_wire rebuilds the frame that a card would have seen. A veth takes the VLAN
// tag out, does not pad, and leaves the checksum to a card that it does not have.
static void as_on_wire(const struct tpacket2_hdr *slot, struct packet *packet)
{
	uint8_t *frame = memset(packet->bytes, 0, MIN_FRAME);
	size_t size = MIN(slot->tp_snaplen, MAX_FRAME - TAG);
	memcpy(frame, (const uint8_t *)slot + slot->tp_mac, size);
	if (slot->tp_status & TP_STATUS_VLAN_VALID) {
		memmove(frame + 2 * ETH_ALEN + TAG, frame + 2 * ETH_ALEN, size - 2 * ETH_ALEN);
		memcpy(frame + 2 * ETH_ALEN, (__be16[]){htobe16(slot->tp_vlan_tpid), htobe16(slot->tp_vlan_tci)}, TAG);
		size += TAG;
	}
	packet->size = MAX(size, MIN_FRAME);
	if (slot->tp_status & TP_STATUS_CSUMNOTREADY)
		packet_fill_checksums(packet, MLX5_ETH_WQE_L4_CSUM);
	packet_parse(packet);
}

// wire_receive lends the next frame, parsed, and gives the time at which it came. It never waits.
bool wire_receive(struct device *device, struct packet *packet, uint64_t *monotonic_ns)
{
	static uint8_t frame[MAX_FRAME];
	static uint64_t epoch; // read once, so that it adds no jitter
	struct ring *ring = &rings[device - config.devices];
	if (device->listener < 0)
		return false;
	struct tpacket2_hdr *slot = (void *)(ring->memory + ring->slot * ring->slot_bytes);
	if (!(__atomic_load_n(&slot->tp_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER))
		return false;
	if (!epoch)
		epoch = clock_ns(CLOCK_REALTIME) - clock_ns(CLOCK_MONOTONIC);
	*monotonic_ns = slot->tp_sec * 1000000000ull + slot->tp_nsec - epoch;
	packet->bytes = frame;
	as_on_wire(slot, packet);
	__atomic_store_n(&slot->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
	ring->slot = (ring->slot + 1) % (RING_BYTES / ring->slot_bytes);
	return true;
}
