/* Writes a word at a fixed address COUNT times, for a breakpoint to watch. */
#include <stdlib.h>
#include <sys/mman.h>

#define ADDRESS ((void *)0x10000000000)

int main(int argc, char **argv)
{
	volatile long *word = mmap(ADDRESS, sizeof(long), PROT_READ | PROT_WRITE,
				   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	if (argc != 2 || word == MAP_FAILED)
		return 1;
	for (long count = atol(argv[1]); count > 0; count--)
		*word = count;
	return 0;
}
