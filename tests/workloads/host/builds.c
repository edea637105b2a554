// Two builds of one program, which make getppid calls in known shares. The second has a regression
// in `parse`, and has `verify` in place of `legacy`.
// Usage: build_old|build_new ROUNDS
//
// build: build_old -O1 -fno-omit-frame-pointer
// build: build_new -O1 -fno-omit-frame-pointer -DREGRESSED

#include <stdlib.h>
#include <sys/syscall.h>

// The call is made in place, so that its event is in the function itself.
#ifdef __aarch64__
#define CALL() __asm__ volatile("mov x8, %0; svc 0" : : "i"(SYS_getppid) : "x0", "x8", "memory")
#else
#define CALL() __asm__ volatile("mov %0, %%eax; syscall" : : "i"(SYS_getppid) : "rax", "rcx", "r11", "memory")
#endif

// Its call of `keep_frame` gives it a frame, which a leaf may lack.
#define CALLER(name, calls)                             \
	__attribute__((noipa)) static void name(void)   \
	{                                               \
		keep_frame();                           \
		for (int i = 0; i < (calls); i++)       \
			CALL();                         \
	}

static volatile long sum;

__attribute__((noipa)) static void keep_frame(void)
{
	sum++;
}

#ifdef REGRESSED
CALLER(verify, 14)
CALLER(parse, 121)
#define CHECK verify
#else
CALLER(legacy, 25)
CALLER(parse, 10)
#define CHECK legacy
#endif
CALLER(render, 65)

__attribute__((noipa)) static void load(void)
{
	parse();
	sum++;
}

int main(int argc, char **argv)
{
	for (long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 0; rounds > 0; rounds--) {
		load();
		render();
		CHECK();
	}
	return 0;
}
