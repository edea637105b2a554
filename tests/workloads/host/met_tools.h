// The LTTng-UST provider met_tools.

#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER met_tools
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "met_tools.h"

#if !defined(MET_TOOLS_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define MET_TOOLS_H

#include "met.h"

MET_EVENT(met_tools, alarm)
LTTNG_UST_TRACEPOINT_LOGLEVEL(met_tools, alarm, LTTNG_UST_TRACEPOINT_LOGLEVEL_CRIT)
MET_EVENT(met_tools, warn)
LTTNG_UST_TRACEPOINT_LOGLEVEL(met_tools, warn, LTTNG_UST_TRACEPOINT_LOGLEVEL_WARNING)
MET_EVENT(met_tools, info)
LTTNG_UST_TRACEPOINT_LOGLEVEL(met_tools, info, LTTNG_UST_TRACEPOINT_LOGLEVEL_INFO)
MET_EVENT(met_tools, plain)

#endif

#include <lttng/tracepoint-event.h>
