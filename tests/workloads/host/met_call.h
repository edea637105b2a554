// The LTTng-UST provider met_call.

#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER met_call
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "met_call.h"

#if !defined(MET_CALL_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define MET_CALL_H

#include "met.h"

MET_EVENT(met_call, dial)
LTTNG_UST_TRACEPOINT_LOGLEVEL(met_call, dial, LTTNG_UST_TRACEPOINT_LOGLEVEL_NOTICE)
MET_EVENT(met_call, ring)
LTTNG_UST_TRACEPOINT_LOGLEVEL(met_call, ring, LTTNG_UST_TRACEPOINT_LOGLEVEL_DEBUG)

#endif

#include <lttng/tracepoint-event.h>
