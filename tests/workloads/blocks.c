// Blocks for known times in known functions.
// Usage: blocks [brief MS | long MS]...
//
// With no arguments it takes such steps from its input, and is blocked while it waits for them.
//
// build: blocks -O1 -fno-omit-frame-pointer -fno-optimize-sibling-calls

#include <time.h>

#include "steps.h"

#define FUNCTION __attribute__((noipa)) static

// libc has no frame pointers, so stacks lack the function that calls it. This is that function.
FUNCTION void nap(long milliseconds)
{
	struct timespec time = { milliseconds / 1000, milliseconds % 1000 * 1000000 };

	clock_nanosleep(CLOCK_MONOTONIC, 0, &time, NULL);
}

FUNCTION void block_briefly(long milliseconds)
{
	nap(milliseconds);
}

FUNCTION void block_long(long milliseconds)
{
	nap(milliseconds);
}

static long step(const char *name, long count)
{
	if (!strcmp(name, "brief"))
		block_briefly(count);
	else if (!strcmp(name, "long"))
		block_long(count);
	return count;
}

int main(int argc, char **argv)
{
	return take_steps(argc, argv);
}
