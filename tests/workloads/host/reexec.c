// Has a second thread exec this program again from PATH, COUNT times in a row.
// Usage: reexec COUNT
//
// build: reexec -pthread

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *again(void *left)
{
	execlp("reexec", "reexec", (char *)left, NULL);
	abort();
}

int main(int argc, char **argv)
{
	static char left[24];
	long count = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
	pthread_t thread;

	if (count <= 0)
		return 0;
	(void)snprintf(left, sizeof(left), "%ld", count - 1);
	return pthread_create(&thread, NULL, again, left) || pthread_join(thread, NULL);
}
