// Settings from the environment, and what else the model asks of its process.
#include "card.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

struct config config;

static void apply(const char *word)
{
	struct device *device = &config.devices[config.device_count];
	if (config.device_count < MAX_DEVICES &&
	    sscanf(word, "device=%15[^,],%d,%d", device->interface, &device->raw_qp_error, &device->forced_down) == 3) {
		device->sender = device->listener = -1;
		config.device_count++;
		return;
	}
	if (sscanf(word, "feed=%ms", &config.feed) == 1)
		return;
#define X(name) \
	if (sscanf(word, #name "=%ld", &config.name) == 1) \
		return;
	SETTINGS(X)
#undef X
	violation("unknown setting %s", word);
}

static void load(void)
{
	open_report();
	config.sysfs = strdup(getenv("SYSFS_PATH"));
	char *words = strdup(getenv("CARD")), *rest;
	for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
		apply(word);
	free(words);
}

// configured reads the settings at first use, since a test sets them after its process has started.
bool configured(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	return getenv("CARD") && !pthread_once(&once, load);
}

// sysfs_open opens a file in a device's made-up sysfs folder.
int sysfs_open(const struct device *device, const char *path, int flags)
{
	char whole[PATH_MAX];
	snprintf(whole, sizeof whole, "%s/class/infiniband/mlx5_%td/%s", config.sysfs, device - config.devices, path);
	return open(whole, flags | O_CLOEXEC);
}

bool capable(int capability)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
	return !syscall(SYS_capget, &header, sets) && sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability);
}
