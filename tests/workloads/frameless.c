// Calls getppid 20 times, with the frame pointer's register in use for a number.
//
// build: frameless -O2 -fomit-frame-pointer

#include <sys/syscall.h>

int main(void)
{
	for (int i = 0; i < 20; i++) {
#ifdef __aarch64__
		__asm__ volatile("mov x29, #1; mov x8, %0; svc #0" : : "i"(SYS_getppid) : "x0", "x8", "x29");
#else
		__asm__ volatile("mov $1, %%ebp; mov %0, %%eax; syscall"
				 :
				 : "i"(SYS_getppid)
				 : "rax", "rcx", "r11", "rbp");
#endif
	}
	return 0;
}
