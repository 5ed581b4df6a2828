// peak FILE COMMAND...: runs the command, and writes its peak resident bytes to
// FILE. Linux counts the memory of the process that forked towards that peak, so
// the one that forks must be small.
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	if (argc < 3)
		return fputs("usage: peak FILE COMMAND...\n", stderr), 2;
	if (fork() == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		execvp(argv[2], argv + 2);
		return perror(argv[2]), 127;
	}
	int status;
	struct rusage usage;
	FILE *out;
	if (wait3(&status, 0, &usage) < 0 || !(out = fopen(argv[1], "w")))
		return perror("peak"), 1;
	fprintf(out, "%ld", usage.ru_maxrss * 1024);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
