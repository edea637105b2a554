// Spends a little CPU time at the end of known call chains.
// Usage: stacks spin|clock|kernel|calls|signal|jit
//
// build: stacks -O1 -fno-omit-frame-pointer
// build: stacks_nofp -O2 -fomit-frame-pointer -fno-optimize-sibling-calls

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa)) static

static volatile long sum;

// Repeats `work` for 150 ms of CPU time, however slow the machine is.
#define BUSY(work)                                                            \
	for (clock_t end = clock() + CLOCKS_PER_SEC * 15 / 100; clock() < end;) \
		for (int round = 0; round < 20000; round++)                   \
	(work)

__attribute__((always_inline)) static inline void tally(long value)
{
	sum += value; // The hot line.
}

FUNCTION void inner(void)
{
	BUSY(tally(round));
}

FUNCTION void recurse(int depth)
{
	if (depth > 0)
		recurse(depth - 1);
	else
		inner();
	sum++;
}

FUNCTION void outer(void)
{
	inner();
	recurse(2);
	sum++;
}

FUNCTION void read_clock(void)
{
	struct timespec now;

	BUSY(clock_getres(CLOCK_MONOTONIC, &now));
}

FUNCTION void enter_kernel(void)
{
	BUSY(sum += getppid());
}

FUNCTION void make_calls(void)
{
	for (int i = 0; i < 10; i++)
		sum += getppid();
}

FUNCTION void on_signal(int number)
{
	inner();
	sum += number;
}

FUNCTION void take_signal(void)
{
	(void)signal(SIGUSR1, on_signal);
	sum += raise(SIGUSR1);
}

// Runs a countdown that is in no file, and names it in a map in the working directory.
FUNCTION int run_generated(void)
{
#ifdef __aarch64__
	static const unsigned int countdown[] = { 0xf1000400, 0x54ffffe1, 0xd65f03c0 };
#else
	static const unsigned char countdown[] = { 0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3 };
#endif
	char name[64];
	char *code = mmap(NULL, sizeof(countdown), PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	(void)snprintf(name, sizeof(name), "perf-%d.map", getpid());
	if (code == MAP_FAILED || !freopen(name, "w", stdout))
		return 1;
	printf("%lx %zx LazyCompile:*count <down>\033[2J\n", (unsigned long)code, sizeof(countdown));
	memcpy(code, countdown, sizeof(countdown));
	__builtin___clear_cache(code, code + sizeof(countdown));
	BUSY(((void (*)(long))code)(200));
	return 0;
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";

	if (!strcmp(mode, "spin"))
		outer();
	else if (!strcmp(mode, "clock"))
		read_clock();
	else if (!strcmp(mode, "kernel"))
		enter_kernel();
	else if (!strcmp(mode, "calls"))
		make_calls();
	else if (!strcmp(mode, "signal"))
		take_signal();
	else
		return !strcmp(mode, "jit") ? run_generated() : 2;
	return 0;
}
