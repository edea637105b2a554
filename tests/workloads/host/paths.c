// Makes one getppid call at the end of each of COUNT distinct call chains, 25 functions deep.
// Usage: paths COUNT
//
// build: paths -O1 -fno-omit-frame-pointer

#include <stdlib.h>
#include <unistd.h>

static volatile long sum;
static void (*const steps[4])(unsigned long, int);

#define STEP(name)                                                             \
	__attribute__((noipa)) static void name(unsigned long path, int depth) \
	{                                                                      \
		if (depth > 0)                                                 \
			steps[path & 3](path >> 2, depth - 1);                 \
		else                                                           \
			sum += getppid();                                      \
		sum++;                                                         \
	}

STEP(north)
STEP(east)
STEP(south)
STEP(west)

static void (*const steps[4])(unsigned long, int) = { north, east, south, west };

int main(int argc, char **argv)
{
	unsigned long count = argc > 1 ? strtoul(argv[1], NULL, 10) : 0;

	for (unsigned long i = 0; i < count; i++)
		north(i * 0x9e3779b97f4a7c15UL >> 8, 24);
	return 0;
}
