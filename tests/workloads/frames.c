// Calls getppid at the end of known call chains, in code without frame pointers.
// It runs each argument as a step, or else each line of its input, which it answers with a line.
// Steps: plain, callback, "deep N", large, signal, thread, fork, vdso, generated, stray, "load PATH", unload
//
// build: frames -fomit-frame-pointer -fno-optimize-sibling-calls -pthread
// build: libframes_small.so -DLIBRARY=small_frame -DSIZE=16 -shared -fPIC -fomit-frame-pointer -fno-optimize-sibling-calls
// build: libframes_large.so -DLIBRARY=large_frame -DSIZE=96 -shared -fPIC -fomit-frame-pointer -fno-optimize-sibling-calls

#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))

typedef void (*callback)(void);

static volatile long sum;

#ifdef LIBRARY

// The two libraries have their code at the same offsets, and frames of different sizes.
FUNCTION static void LIBRARY(callback function)
{
	volatile char room[SIZE];

	room[0] = 1;
	function();
	sum += room[0];
}

void enter(callback function)
{
	LIBRARY(function);
	sum++;
}

#else

FUNCTION void hit(void)
{
	sum += getppid();
}

FUNCTION static int compare(const void *left, const void *right)
{
	hit();
	return *(const int *)left - *(const int *)right;
}

FUNCTION static void sort(void)
{
	int numbers[] = { 2, 1 };

	qsort(numbers, 2, sizeof(int), compare);
}

FUNCTION static void recurse(int depth)
{
	if (depth > 1)
		recurse(depth - 1);
	else
		hit();
	sum++;
}

// x86-64 describes such a frame by expressions.
FUNCTION static void realigned(int size)
{
	__attribute__((aligned(256))) volatile char aligned[256];
	// cppcheck-suppress allocaCalled
	volatile char *variable = alloca(size);

	aligned[0] = variable[0] = 1;
	hit();
	sum += aligned[0] + variable[0];
}

FUNCTION static void large(void)
{
	volatile char room[1 << 20];

	room[0] = 1;
	realigned(100000);
	sum += room[0];
}

FUNCTION static void on_signal(int number)
{
	hit();
	sum += number;
}

FUNCTION static void take_signal(void)
{
	static char room[1 << 16];
	const stack_t other_stack = { .ss_sp = room, .ss_size = sizeof(room) };
	const struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_ONSTACK };

	sigaltstack(&other_stack, NULL);
	sigaction(SIGUSR1, &action, NULL);
	sum += raise(SIGUSR1);
}

FUNCTION static void *in_thread(void *result)
{
	hit();
	return result;
}

FUNCTION static void start_thread_and_join(void)
{
	pthread_t thread;

	if (!pthread_create(&thread, NULL, in_thread, NULL))
		pthread_join(thread, NULL);
}

extern char **environ;

FUNCTION static void in_child(void)
{
	char local = 0;

	if (!fork()) {
		// Without a hardware access flag, arm64 faults at a child's first use of a page, which a program in the kernel may not.
		for (uintptr_t at = (uintptr_t)&local; at < (uintptr_t)environ; at += 512)
			sum += *(volatile char *)at;
		sum += *(volatile char *)environ;
		hit();
		_exit(0);
	}
	sum += wait(NULL);
}

// The vDSO leaves this clock to the kernel.
FUNCTION static void read_clock(void)
{
	struct timespec now;

	sum += clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
}

// Calls `hit` from code that is in no file. Its frame pointer is its own, or else `frame`.
// On arm64 only a caller's own frame record shows where its stack pointer was.
FUNCTION __attribute__((optimize("no-omit-frame-pointer")))
static void through_generated(int is_own, const long *frame)
{
#ifdef __aarch64__
	// The frame is larger than its frame record, so the stack pointer cannot be guessed.
	const unsigned int code[] = { 0xa9bd7bfd, is_own ? 0x910003fd : 0xaa0103fd, 0xd63f0000, 0xa8c37bfd, 0xd65f03c0 };
#else
	const unsigned char code[] = { 0x55, 0x48, 0x89, is_own ? 0xe5 : 0xf5, 0xff, 0xd7, 0x5d, 0xc3 };
#endif
	char *copy = mmap(NULL, sizeof(code), PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (copy == MAP_FAILED)
		exit(1);
	memcpy(copy, code, sizeof(code));
	__builtin___clear_cache(copy, copy + sizeof(code));
	((void (*)(callback, const long *))copy)(hit, frame);
	sum++;
}

static void *library;

FUNCTION static void unload(void)
{
	if (library)
		dlclose(library);
	library = NULL;
}

// The library stays loaded until a step names another.
FUNCTION static void through_library(const char *path)
{
	void *loaded = dlopen(path, RTLD_NOW | RTLD_NOLOAD);

	if (!loaded)
		unload();
	library = loaded ? loaded : dlopen(path, RTLD_NOW);
	if (!library)
		exit(1);
	if (loaded)
		dlclose(loaded);
	((void (*)(callback))dlsym(library, "enter"))(hit);
	sum++;
}

FUNCTION static void step(const char *line)
{
	static const struct {
		const char *name;
		callback run;
	} steps[] = {
		{ "plain", hit },	   { "callback", sort },
		{ "large", large },	   { "signal", take_signal },
		{ "fork", in_child },	   { "thread", start_thread_and_join },
		{ "vdso", read_clock },	   { "unload", unload },
	};

	for (size_t i = 0; i < sizeof(steps) / sizeof(steps[0]); i++)
		if (!strcmp(line, steps[i].name))
			steps[i].run();
	if (!strcmp(line, "generated"))
		through_generated(1, NULL);
	if (!strcmp(line, "stray")) {
		const long zeroes[2] = { 0 };

		through_generated(0, NULL);
		through_generated(0, zeroes);
	}
	if (!strncmp(line, "deep ", 5))
		recurse(atoi(line + 5));
	if (!strncmp(line, "load ", 5))
		through_library(line + 5);
	sum++;
}

int main(int argc, char **argv)
{
	char line[4096];

	for (int i = 1; i < argc; i++)
		step(argv[i]);
	while (argc == 1 && fgets(line, sizeof(line), stdin)) {
		line[strcspn(line, "\n")] = 0;
		step(line);
		puts("done");
		fflush(stdout);
	}
	return 0;
}

#endif
