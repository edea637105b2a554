// The benchmark's USDT probes. It answers `bursts BURSTS COUNT call` as `workload steps` does, by
// hitting the hot probe. In `timed_lttng` that is the LTTng-UST tracepoint met_func:enter.
//
// build: timed_probes
// build: timed_lttng -DLTTNG -DLTTNG_UST_HAVE_SDT_INTEGRATION -llttng-ust -ldl

#define _GNU_SOURCE
#include <sched.h>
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

static int stay_on_the_last_cpu(void)
{
    cpu_set_t set;
    if (sched_getaffinity(0, sizeof set, &set)) {
        return -1;
    }
    for (int cpu = 0; CPU_COUNT(&set) > 1; cpu++) {
        CPU_CLR(cpu, &set);
    }
    return sched_setaffinity(0, sizeof set, &set);
}

int main(void)
{
    char line[64];
    if (stay_on_the_last_cpu()) {
        return 1;
    }
    while (fgets(line, sizeof line, stdin)) {
        char *rest = line + strcspn(line, " ");
        long bursts = strtol(rest, &rest, 10);
        long count = strtol(rest, NULL, 10);
        STAP_PROBE1(perfsieve_bench, cold, count);
        for (long burst = 0; burst < bursts; burst++) {
            nanosleep(&(struct timespec){.tv_nsec = 500000}, NULL);
            long start = now();
            for (long i = 0; i < count; i++) {
                HOT(i);
            }
            printf("%ld ", now() - start);
        }
        printf("\ndone\n");
        fflush(stdout);
    }
    return 0;
}
