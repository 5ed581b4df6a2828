// sink PORT count|time: an ordinary UDP receiver. It prints "ready", then
// "flowing" at the first datagram. After SIGTERM it drains its socket and prints
// "DATAGRAMS RATE". With "time", two int64s follow for each datagram: its
// leading number, and the kernel's time of arrival in nanoseconds.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { BATCH = 64, SIZE = 9216, MOST_TIMES = 1 << 25, LIFE_SECONDS = 120, NAP_US = 200, LAST_NAPS = 50 };

static volatile sig_atomic_t ending;

static void end(int number) { ending = number; }

static double now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static void say(const char *line)
{
	puts(line);
	fflush(stdout);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return fputs("usage: sink PORT count|time\n", stderr), 2;
	static char data[BATCH][SIZE];
	static _Alignas(struct cmsghdr) char control[BATCH][64];
	static int64_t times[MOST_TIMES][2];
	struct mmsghdr messages[BATCH];
	struct iovec vectors[BATCH];
	int fd = socket(AF_INET, SOCK_DGRAM, 0), buffer = 512 << 20, timed = !strcmp(argv[2], "time");
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(argv[1]))};
	if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &buffer, sizeof buffer) ||
	    setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPNS, &timed, sizeof timed) || bind(fd, (void *)&address, sizeof address))
		return perror("open the socket"), 1;
	signal(SIGTERM, end);
	alarm(LIFE_SECONDS);
	usleep(10000); // the kernel turns timestamps on from a work queue
	say("ready");

	long count = 0, first_batch = 0;
	double first = 0, last = 0;
	for (int naps = 0; naps < LAST_NAPS;) {
		for (int i = 0; i < BATCH; i++) {
			vectors[i] = (struct iovec){data[i], SIZE};
			messages[i].msg_hdr = (struct msghdr){
				.msg_iov = &vectors[i], .msg_iovlen = 1, .msg_control = control[i], .msg_controllen = sizeof control[i]};
		}
		// Never block: a sleeping receiver would charge its wake-ups to the sender.
		int n = recvmmsg(fd, messages, BATCH, MSG_DONTWAIT, NULL);
		if (n <= 0) {
			naps += ending != 0;
			usleep(NAP_US);
			continue;
		}
		naps = 0;
		last = now();
		if (!count) {
			first = last;
			first_batch = n;
			say("flowing");
		}
		if (timed && count + n > MOST_TIMES)
			return fputs("too many datagrams to time\n", stderr), 1;
		for (int i = 0; timed && i < n; i++) {
			struct timespec *t = (void *)CMSG_DATA(CMSG_FIRSTHDR(&messages[i].msg_hdr));
			memcpy(&times[count + i][0], data[i], sizeof times[0][0]);
			times[count + i][1] = t->tv_sec * 1000000000L + t->tv_nsec;
		}
		count += n;
	}
	if (!count)
		return fputs("nothing arrived\n", stderr), 1;
	// The first batch arrived before the clock started.
	printf("%ld %f\n", count, last > first ? (count - first_batch) / (last - first) : 0);
	fwrite(times, sizeof times[0], timed ? count : 0, stdout);
	return 0;
}
