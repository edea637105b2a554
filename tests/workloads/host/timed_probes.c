// The benchmark's USDT probes. It answers `--time calls N` as `workload steps` does, by hitting
// the hot probe N times. In `timed_lttng` that is the LTTng-UST tracepoint met_func:enter.
//
// build: timed_probes
// build: timed_lttng -DLTTNG -DLTTNG_UST_HAVE_SDT_INTEGRATION -llttng-ust -ldl

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sdt.h>
#include <time.h>

#ifdef LTTNG
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "met_func.h"
#define HOT(value) lttng_ust_tracepoint(met_func, enter, value)
#else
#define HOT(value) STAP_PROBE1(perfsieve_bench, hot, value)
#endif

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
            HOT(i);
        }
        printf("%ld\ndone\n", now() - start);
        fflush(stdout);
    }
    return 0;
}
