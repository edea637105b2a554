// Makes seven getppid calls below an inlined function.
//
// build: inlined_call -O1 -fno-omit-frame-pointer

#include <unistd.h>

static volatile long sum;

// The C library keeps no frame pointer, so a stack lacks the function that calls it.
__attribute__((noipa)) static void enter_library(void)
{
	sum += getppid();
}

__attribute__((noipa)) static void innermost(void)
{
	enter_library();
	sum++;
}

__attribute__((always_inline)) static inline void inlined(void)
{
	innermost(); // The call.
	sum++;
}

__attribute__((noipa)) static void outer_of_inlined(void)
{
	inlined(); // The inlined call.
}

int main(void)
{
	for (int i = 0; i < 7; i++)
		outer_of_inlined();
	return 0;
}
