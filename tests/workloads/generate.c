// A JIT compiler's part in naming its code. Each slot holds a function that causes one page fault.
// It answers each line of its input with a line, and deletes its map when the input ends.
//
//   name FIRST COUNT NAME   appends NAME0, NAME1... for these slots to /tmp/perf-PID.map
//   load SLOT 0 NAME        the same for one slot, in a jitdump that is flushed only at the end
//   move FROM TO            says in the jitdump that a function has moved
//   run FIRST COUNT         calls these slots
//   fork FIRST COUNT        has a child call them

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SLOT = 16, SLOTS = 4096, PAGE = 65536, CODE_LOAD = 0, CODE_MOVE = 1 };

static char *code;
static FILE *dump;
// A profiler finds the jitdump by this mapping.
static void *marker;

static void *map(size_t size, int protection)
{
	void *memory = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		exit(1);
	return memory;
}

static uint64_t address(long slot)
{
	return (uintptr_t)(code + slot * SLOT);
}

static void put(const void *bytes, size_t size)
{
	if (fwrite(bytes, size, 1, dump) != 1)
		exit(1);
}

// Writes the start of a record of the jitdump, up to its process and thread.
static void begin_record(uint64_t kind, uint64_t rest)
{
	const uint64_t pid = (uint64_t)getpid();
	struct timespec now;

	if (!dump) {
		const uint64_t header[] = { 0x14a695444, 40, pid << 32, 0, 0 };
		char name[32];

		(void)snprintf(name, sizeof(name), "jit-%d.dump", getpid());
		dump = fopen(name, "w+");
		if (!dump)
			exit(1);
		marker = mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
		if (marker == MAP_FAILED)
			exit(1);
		put(header, sizeof(header));
	}
	clock_gettime(CLOCK_MONOTONIC, &now);
	const uint64_t time = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
	const uint64_t start[] = { kind | (24 + rest) << 32, time, pid | pid << 32 };

	put(start, sizeof(start));
}

static void load(long slot, const char *name)
{
	const uint64_t fields[] = { address(slot), address(slot), SLOT, 0 };

	begin_record(CODE_LOAD, sizeof(fields) + strlen(name) + 1 + SLOT);
	put(fields, sizeof(fields));
	put(name, strlen(name) + 1);
	put(code, SLOT);
}

static void move(long from, long to)
{
	const uint64_t fields[] = { address(to), address(from), address(to), SLOT, 0 };

	begin_record(CODE_MOVE, sizeof(fields));
	put(fields, sizeof(fields));
}

static void append(const char *path, long first, long count, const char *name)
{
	FILE *file = fopen(path, "a");

	if (!file)
		exit(1);
	for (long n = 0; n < count; n++)
		(void)fprintf(file, "%lx %x %s%ld\n", (unsigned long)address(first + n), SLOT, name, n);
	(void)fclose(file);
}

static void run(long first, long count)
{
	for (long slot = first; slot < first + count; slot++) {
		char *page = map(PAGE, PROT_READ | PROT_WRITE);

		((void (*)(char *))address(slot))(page);
		munmap(page, PAGE);
	}
}

static void run_in_child(long first, long count)
{
	if (fork() == 0) {
		// Some arm64 CPUs fault at a child's first use of a page, and that must be no slot's fault.
		(void)*(volatile char *)address(first);
		run(first, count);
		_exit(0);
	}
	wait(NULL);
}

int main(void)
{
#ifdef __aarch64__
	static const unsigned int store[] = { 0x3900001f, 0xd65f03c0 };
#else
	static const unsigned char store[] = { 0x88, 0x07, 0xc3 };
#endif
	char path[32], line[256];

	code = map(SLOTS * SLOT, PROT_READ | PROT_WRITE | PROT_EXEC);
	for (int slot = 0; slot < SLOTS; slot++)
		memcpy(code + slot * SLOT, store, sizeof(store));
	__builtin___clear_cache(code, code + SLOTS * SLOT);
	(void)snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	unlink(path);
	while (fgets(line, sizeof(line), stdin)) {
		char verb[8] = "", name[200] = "";
		long first = 0, second = 0;

		if (sscanf(line, "%7s %ld %ld %199s", verb, &first, &second, name) < 3)
			return 2;
		if (!strcmp(verb, "name"))
			append(path, first, second, name);
		else if (!strcmp(verb, "load"))
			load(first, name);
		else if (!strcmp(verb, "move"))
			move(first, second);
		else if (!strcmp(verb, "fork"))
			run_in_child(first, second);
		else
			run(first, second);
		(void)puts("done");
		(void)fflush(stdout);
	}
	unlink(path);
	return 0;
}
