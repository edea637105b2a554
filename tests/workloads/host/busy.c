// Uses MILLISECONDS of CPU time at several depths of the stack, for the benchmark to sample.
//
// build: busy -O1 -fno-omit-frame-pointer

#include <stdlib.h>
#include <time.h>

static volatile unsigned long sink = 1;

__attribute__((noinline)) static void divide(void) {
    for (unsigned long i = 1; i < 20000; i++) {
        sink = (sink + 1000003 * i) / (i % 7 + 1);
    }
}

__attribute__((noinline)) static void descend(int depth) {
    divide();
    if (depth > 0) {
        descend(depth - 1);
    }
}

int main(int argc, char **argv) {
    clock_t end = (argc > 1 ? atol(argv[1]) : 0) * (CLOCKS_PER_SEC / 1000);
    while (clock() < end) {
        descend(8);
    }
    return 0;
}
