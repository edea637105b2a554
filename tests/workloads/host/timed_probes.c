// The benchmark's USDT probes. It answers `--time calls N` as `workload steps` does, by hitting
// the hot probe N times.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sdt.h>
#include <time.h>

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

int main(void) {
    char line[64];
    while (fgets(line, sizeof line, stdin)) {
        const char *last_word = strrchr(line, ' ');
        long count = last_word ? atol(last_word) : 0;
        STAP_PROBE1(perfsieve_bench, cold, count);
        long start = now();
        for (long i = 0; i < count; i++) {
            STAP_PROBE1(perfsieve_bench, hot, i);
        }
        printf("%ld\ndone\n", now() - start);
        fflush(stdout);
    }
    return 0;
}
