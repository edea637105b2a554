// A program and its library, as each linker lays them out. Time goes to both, and to the stub
// between them.
//
// build: liblinked_bfd.so -DLIBRARY -shared -fPIC -fuse-ld=bfd
// build: liblinked_gold.so -DLIBRARY -shared -fPIC -fuse-ld=gold
// build: liblinked_mold.so -DLIBRARY -shared -fPIC -fuse-ld=mold
// build: linked_bfd -fuse-ld=bfd -llinked_bfd
// build: linked_gold -fuse-ld=gold -llinked_gold
// build: linked_mold -fuse-ld=mold -llinked_mold
// build: linked_fixed -no-pie -fno-pie -Wl,-z,now -llinked_bfd

#include <time.h>

long in_library(long value);

#ifdef LIBRARY
long in_library(long value)
{
	// The stub is hit only if most calls are short, and this function only if some are long.
	if (value % 4096 == 0)
		for (volatile int i = 0; i < 2000;)
			i = i + 1;
	return value + 1;
}
#else
int main(void)
{
	long sum = 0;

	while (clock() < CLOCKS_PER_SEC / 8)
		for (int i = 0; i < 100000; i++)
			sum = in_library(sum);
	return sum == 0;
}
#endif
