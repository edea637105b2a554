// Causes one page fault in each of some functions whose callers are hard to find.
// Usage: callers
//
// build: callers -O1 -fno-omit-frame-pointer -momit-leaf-frame-pointer

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#define FUNCTION __attribute__((noipa))

static volatile long sum;

FUNCTION static char *new_page(void)
{
	char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (page == MAP_FAILED)
		exit(1);
	return page;
}

// It has no frame.
FUNCTION void leaf(char *page)
{
	*page = 1;
}

// by_register has its CFA in a callee-saved register. It calls by_memory, which reuses that one and
// has its CFA in a word of its realigned stack, as OpenSSL's assembly does. That calls leaf.
void by_register(char *page);
#ifdef __aarch64__
__asm__(".text\n.type by_register,%function\nby_register: .cfi_startproc\n"
	"stp x22, x30, [sp, #-16]!\n.cfi_def_cfa_offset 16\n.cfi_offset x22, -16\n.cfi_offset x30, -8\n"
	"mov x22, sp\n.cfi_def_cfa_register x22\nsub sp, sp, #48\nbl by_memory\n"
	"mov sp, x22\nldp x22, x30, [sp], #16\nret\n.cfi_endproc\n.size by_register,.-by_register\n"
	".type by_memory,%function\nby_memory: .cfi_startproc\n"
	"stp x22, x30, [sp, #-16]!\n.cfi_def_cfa_offset 16\n.cfi_offset x22, -16\n.cfi_offset x30, -8\n"
	"mov x22, sp\nand sp, x22, #-64\nstr x22, [sp, #-16]!\nmov x22, #0\n"
	".cfi_escape 0x0f, 5, 0x8f, 0, 0x06, 0x23, 16\nbl leaf\n"
	"ldr x22, [sp]\nmov sp, x22\nldp x22, x30, [sp], #16\nret\n"
	".cfi_endproc\n.size by_memory,.-by_memory\n");
#else
__asm__(".text\n.type by_register,@function\nby_register: .cfi_startproc\n"
	"push %r13\n.cfi_def_cfa_offset 16\n.cfi_offset r13, -16\n"
	"mov %rsp, %r13\n.cfi_def_cfa_register r13\nsub $48, %rsp\ncall by_memory\n"
	"mov %r13, %rsp\npop %r13\nret\n.cfi_endproc\n.size by_register,.-by_register\n"
	".type by_memory,@function\nby_memory: .cfi_startproc\n"
	"push %r13\n.cfi_def_cfa_offset 16\n.cfi_offset r13, -16\n"
	"mov %rsp, %r13\nand $-64, %rsp\npush %r13\npush %r13\nxor %r13d, %r13d\n"
	".cfi_escape 0x0f, 5, 0x77, 0, 0x06, 0x23, 16\ncall leaf\n"
	"pop %rsp\npop %r13\nret\n.cfi_endproc\n.size by_memory,.-by_memory\n");
#endif

FUNCTION void on_signal(int number)
{
	by_register(new_page());
	sum += number;
}

// It has a frame, and its link register is left from the call.
FUNCTION void after_call(void)
{
	*new_page() = 1;
}

FUNCTION void recurse(int depth)
{
	if (depth > 0)
		recurse(depth - 1);
	sum++;
}

FUNCTION void direct(void)
{
	leaf(new_page());
	after_call();
	recurse(3);
	sum++;
}

int main(void)
{
	direct();
	by_register(new_page());
	(void)signal(SIGUSR1, on_signal);
	return raise(SIGUSR1);
}
