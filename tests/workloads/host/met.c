// An LTTng-UST program with three providers and several log levels. The step `rounds N` hits each
// of its tracepoints N times.
//
// build: met -DLTTNG_UST_HAVE_SDT_INTEGRATION -llttng-ust -ldl
// build: met_stripped -DLTTNG_UST_HAVE_SDT_INTEGRATION -s -llttng-ust -ldl
// build: met_no_notes -llttng-ust -ldl

#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "met_call.h"
#include "met_func.h"
#include "met_tools.h"

#include "../steps.h"

static long step(const char *name, long count) {
    if (strcmp(name, "rounds") != 0) {
        abort();
    }
    for (long round = 0; round < count; round++) {
        lttng_ust_tracepoint(met_tools, alarm, round);
        lttng_ust_tracepoint(met_tools, warn, round);
        lttng_ust_tracepoint(met_tools, info, round);
        lttng_ust_tracepoint(met_tools, plain, round);
        lttng_ust_tracepoint(met_func, enter, round);
        lttng_ust_tracepoint(met_func, leave, round);
        lttng_ust_tracepoint(met_call, dial, round);
        lttng_ust_tracepoint(met_call, ring, round);
    }
    return 0;
}

int main(int argc, char **argv) { return take_steps(argc, argv); }
