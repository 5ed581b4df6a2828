// blast HOST PORT SIZE COUNT SEGMENTS: a bare send loop, the reference for what
// the kernel allows when it copies. SEGMENTS 1 is plain sendmmsg; more uses UDP
// GSO. It walks as much memory as a capture of 2,048 datagrams, so that the
// caches help it no more than they help a replayer.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum { BATCH = 16, DATAGRAMS = 2048, MOST_BYTES = 65507 };

int main(int argc, char **argv)
{
	if (argc != 6)
		return fputs("usage: blast HOST PORT SIZE COUNT SEGMENTS\n", stderr), 2;
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(argv[2])), .sin_addr = {inet_addr(argv[1])}};
	int fd = socket(AF_INET, SOCK_DGRAM, 0), size = atoi(argv[3]), segments = atoi(argv[5]);
	if (connect(fd, (void *)&address, sizeof address))
		return perror("connect"), 1;
	if (segments * size > MOST_BYTES)
		segments = MOST_BYTES / size;
	if (segments > 1 && setsockopt(fd, SOL_UDP, UDP_SEGMENT, &size, sizeof size))
		return perror("turn GSO on"), 1;

	size_t run = (size_t)size * segments, runs = DATAGRAMS / segments, next = 0;
	char *data = memset(malloc(run * runs), 1, run * runs);
	struct mmsghdr messages[BATCH];
	struct iovec vectors[BATCH];
	for (size_t left = atol(argv[4]) * size; left > 0;) {
		int count = 0;
		for (size_t rest = left; count < BATCH && rest > 0; rest -= vectors[count++].iov_len) {
			vectors[count] = (struct iovec){data + next++ % runs * run, rest < run ? rest : run};
			messages[count].msg_hdr = (struct msghdr){.msg_iov = &vectors[count], .msg_iovlen = 1};
		}
		int sent = sendmmsg(fd, messages, count, 0);
		if (sent < 0)
			return perror("sendmmsg"), 1;
		for (int i = 0; i < sent; i++)
			left -= messages[i].msg_len;
	}
	return 0;
}
