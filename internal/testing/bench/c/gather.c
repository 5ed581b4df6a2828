// gather HOST PORT SIZE COUNT DESTINATIONS: a bare loop for packets whose first 72 bytes
// change, the reference for what the kernel allows then. It writes each head into a page that
// has never been lent, and lends the body where it lies. One destination takes GSO messages;
// several, counting up from HOST, take packets in turn.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

enum { HEAD = 72, DATAGRAMS = 2048, PAGE = 4096, HUGE_PAGE = 2 << 20, ARENA = 64 * PAGE, MOST_PIECES = 16, BATCH = 60, MOST_DESTINATIONS = 64 };

int main(int argc, char **argv)
{
	if (argc != 6)
		return fputs("usage: gather HOST PORT SIZE COUNT DESTINATIONS\n", stderr), 2;
	int size = atoi(argv[3]), destinations = atoi(argv[5]), fds[MOST_DESTINATIONS], ends[2];
	for (int i = 0; i < destinations; i++) {
		struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(argv[2])), .sin_addr = {htonl(ntohl(inet_addr(argv[1])) + i)}};
		fds[i] = socket(AF_INET, SOCK_DGRAM, 0);
		if (connect(fds[i], (void *)&address, sizeof address))
			return perror("connect"), 1;
	}
	if (pipe(ends) || fcntl(ends[1], F_SETPIPE_SZ, 1 << 20) < 0)
		return perror("pipe"), 1;

	// Bodies start on a page, so that each takes as few of a message's pieces as it can.
	int body = size - HEAD, pages = (body + PAGE - 1) / PAGE;
	int segments = destinations > 1 ? 1 : MOST_PIECES / (pages + 1), batch = BATCH / segments * segments;
	if (segments > 1 && setsockopt(fds[0], SOL_UDP, UDP_SEGMENT, &size, sizeof size))
		return perror("turn GSO on"), 1;
	size_t bytes = ((size_t)DATAGRAMS * pages * PAGE / HUGE_PAGE + 1) * HUGE_PAGE;
	char *bodies = aligned_alloc(HUGE_PAGE, bytes);
	madvise(bodies, bytes, MADV_HUGEPAGE);
	memset(bodies, 1, bytes);
	char *arena = mmap(NULL, ARENA, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	struct iovec parts[2 * BATCH];
	for (long number = 0, used = 0, turn = 0, count = atol(argv[4]); number < count;) {
		if (used + 2 * batch * HEAD > ARENA) {
			madvise(arena, ARENA, MADV_DONTNEED);
			madvise(arena, ARENA, MADV_POPULATE_WRITE);
			used = 0;
		}
		int packets = count - number < batch ? count - number : batch;
		for (int i = 0; i < packets; i++, number++, used += HEAD) {
			if (used % PAGE + HEAD > PAGE)
				used += PAGE - used % PAGE;
			memcpy(memset(arena + used, 1, HEAD), &number, sizeof number);
			parts[2 * i] = (struct iovec){arena + used, HEAD};
			parts[2 * i + 1] = (struct iovec){bodies + number % DATAGRAMS * pages * PAGE, body};
		}
		if (vmsplice(ends[1], parts, 2 * packets, 0) != (ssize_t)packets * size)
			return perror("vmsplice"), 1;
		for (int left = packets; left > 0; left -= segments) {
			ssize_t length = (left < segments ? left : segments) * size;
			if (splice(ends[0], NULL, fds[turn++ % destinations], NULL, length, 0) != length)
				return perror("splice"), 1;
		}
	}
	return 0;
}
