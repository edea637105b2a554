// A loop whose time goes into one division, so that `annotate` has a hot instruction to find.
// Usage: div [ROUNDS]
//
// build: div -O1 -fno-omit-frame-pointer

#include <stdio.h>
#include <stdlib.h>

static volatile unsigned long divisor = 7;

__attribute__((noinline)) static unsigned long scramble(unsigned long value)
{
	return value * 6364136223846793005UL + 1442695040888963407UL;
}

// No test runs it, so it has no samples.
__attribute__((noinline)) static int usage(void)
{
	(void)fputs("usage: div [ROUNDS]\n", stderr);
	return 2;
}

int main(int argc, char **argv)
{
	if (argc > 2)
		return usage();

	unsigned long rounds = argc > 1 ? strtoul(argv[1], NULL, 10) : 20000000;
	unsigned long sum = 0;

	for (unsigned long i = 0; i < rounds; i++) {
		sum += ~sum / divisor;
		if (i % 4 == 0)
			sum = scramble(sum);
	}
	printf("%lu\n", sum);
	return 0;
}
