// What a device shows of its network interface: GIDs, and its folder in sysfs.
#include "fake.h"
#include <fcntl.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

static bool ask_kernel(unsigned long request, void *argument)
{
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool answered = ioctl(fd, request, argument) == 0;
	close(fd);
	return answered;
}

static bool ask_interface(const struct device *device, unsigned long request, struct ifreq *answer)
{
	*answer = (struct ifreq){0};
	strcpy(answer->ifr_name, device->interface);
	return ask_kernel(request, answer);
}

int interface_mtu(const struct device *device)
{
	struct ifreq answer;
	return ask_interface(device, SIOCGIFMTU, &answer) ? answer.ifr_mtu : 0;
}

bool port_is_up(const struct device *device)
{
	struct ifreq answer;
	return !device->port_down && (!ask_interface(device, SIOCGIFFLAGS, &answer) || answer.ifr_flags & IFF_RUNNING);
}

// publish writes a line to a file under the device's folder, in one step for its readers.
__attribute__((format(printf, 3, 4))) static void publish(const struct device *device, const char *line, const char *format, ...)
{
	char path[PATH_MAX], draft[PATH_MAX + 1];
	va_list arguments;
	va_start(arguments, format);
	int root = sprintf(path, "%s/", device->ibv.ibdev_path);
	vsnprintf(path + root, sizeof path - root, format, arguments);
	va_end(arguments);
	for (char *slash = path + strlen(nic.folder); (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = 0;
		mkdir(path, 0755);
	}
	sprintf(draft, "%s~", path);
	int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
	REQUIRE(fd >= 0 && dprintf(fd, "%s\n", line) > 0 && close(fd) == 0 && rename(draft, path) == 0, "write %s: %m", path);
}

static void add_gid(struct device *device, const void *address, enum ibv_gid_type type, const char *interface)
{
	if (device->gid_count == GID_TABLE)
		return;
	struct ibv_gid_entry *entry = &device->gids[device->gid_count];
	*entry = (struct ibv_gid_entry){.gid_index = device->gid_count++, .port_num = 1, .gid_type = type};
	memcpy(&entry->gid, address, sizeof entry->gid);
	if (type != IBV_GID_TYPE_IB && (entry->ndev_ifindex = if_nametoindex(interface)))
		publish(device, interface, "ports/1/gid_attrs/ndevs/%u", entry->gid_index);
}

static void add_roce_gids(struct device *device, const void *address, const char *interface)
{
	for (int i = 0; i < device->gid_count; i++)
		if (!memcmp(&device->gids[i].gid, address, 16) && device->gids[i].ndev_ifindex == if_nametoindex(interface))
			return;
	add_gid(device, address, IBV_GID_TYPE_ROCE_V1, interface);
	add_gid(device, address, IBV_GID_TYPE_ROCE_V2, interface);
}

static void list_gids(struct device *device)
{
	struct ifreq answer;
	ask_interface(device, SIOCGIFHWADDR, &answer);
	uint8_t *mac = (uint8_t *)answer.ifr_hwaddr.sa_data;
	uint8_t link_local[16] = {0xfe, 0x80, [8] = mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]};
	uint8_t bare[16] = {mac[0], mac[1], mac[2], mac[3], mac[4], mac[5]};
	if (device->fabric != ROCE) {
		add_gid(device, device->fabric == IWARP ? bare : link_local, IBV_GID_TYPE_IB, device->interface);
		return;
	}
	add_roce_gids(device, link_local, device->interface);
	struct ifaddrs *addresses;
	REQUIRE(getifaddrs(&addresses) == 0, "list addresses: %m");
	for (struct ifaddrs *a = addresses; a; a = a->ifa_next) {
		if (!a->ifa_addr || strcmp(a->ifa_name, device->interface))
			continue;
		if (a->ifa_addr->sa_family == AF_INET) {
			uint8_t mapped[16] = {[10] = 0xff, 0xff};
			memcpy(mapped + 12, &((struct sockaddr_in *)a->ifa_addr)->sin_addr, 4);
			add_roce_gids(device, mapped, a->ifa_name);
		} else if (a->ifa_addr->sa_family == AF_INET6) {
			add_roce_gids(device, &((struct sockaddr_in6 *)a->ifa_addr)->sin6_addr, a->ifa_name);
		}
	}
	freeifaddrs(addresses);
}

// describe fills in the device, from the interface as it is when first listed.
void describe(struct device *device)
{
	struct ibv_device *ibv = &device->ibv;
	if (ibv->ibdev_path[0])
		return;
	ibv->node_type = IBV_NODE_CA;
	ibv->transport_type = device->fabric == IWARP ? IBV_TRANSPORT_IWARP : device->fabric == EFA ? IBV_TRANSPORT_UNSPECIFIED : IBV_TRANSPORT_IB;
	int length = snprintf(ibv->ibdev_path, sizeof ibv->ibdev_path, "%s/%d-%d", nic.folder, getpid(), (int)(device - nic.devices));
	REQUIRE(length < sizeof ibv->ibdev_path, "the name of %s is too long", nic.folder);
	publish(device, "0", "device/numa_node");
	if (interface_mtu(device))
		publish(device, "0", "device/net/%s/dev_port", device->interface);
	list_gids(device);
}
