// A program and its library, as each linker lays them out. Time goes to both, and the stub
// between them takes a page fault: on some CPUs no timer's sample falls on a lone jump.
//
// build: liblinked_bfd.so -DLIBRARY -shared -fPIC -fuse-ld=bfd
// build: liblinked_gold.so -DLIBRARY -shared -fPIC -fuse-ld=gold
// build: liblinked_mold.so -DLIBRARY -shared -fPIC -fuse-ld=mold
// build: linked_bfd -fuse-ld=bfd -llinked_bfd
// build: linked_gold -fuse-ld=gold -llinked_gold
// build: linked_mold -fuse-ld=mold -llinked_mold
// build: linked_fixed -no-pie -fno-pie -Wl,-z,now -llinked_bfd

#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

void in_library(int rounds);

#ifdef LIBRARY
void in_library(int rounds)
{
	for (volatile int i = 0; i < rounds;)
		i = i + 1;
}
#else
// Where the handler can reach them while the program's data, and so its GOT, is unreadable.
static __thread int (*protect)(void *, size_t, int);
static __thread char *data;
static __thread size_t size;

static void on_fault(int number)
{
	(void)number;
	protect(data, size, PROT_READ | PROT_WRITE);
}

int main(void)
{
	extern char end[];

	while (clock() < CLOCKS_PER_SEC / 8) {
		for (volatile int i = 0; i < 100000;)
			i = i + 1;
		in_library(100000);
	}

	// The dynamic section comes before the GOT.
	protect = dlsym(RTLD_NEXT, "mprotect");
	data = (char *)((size_t)_DYNAMIC & -(size_t)getpagesize());
	size = (size_t)end - (size_t)data;
	if (signal(SIGSEGV, on_fault) == SIG_ERR || protect(data, size, PROT_NONE))
		return 1;
	in_library(0);
	return 0;
}
#endif
