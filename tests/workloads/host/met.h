// What the tracepoints of `met` have in common.

#pragma once

#include <lttng/tracepoint.h>

#define MET_EVENT(provider, name)                                                                  \
    LTTNG_UST_TRACEPOINT_EVENT(provider, name, LTTNG_UST_TP_ARGS(long, round),                     \
                               LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(long, round, round)))
