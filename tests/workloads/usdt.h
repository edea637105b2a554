// USDT probes with semaphores, as `dtrace -h` would declare them.

#pragma once

#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>

#define SEMAPHORE_NAME(provider, name) provider##_##name##_semaphore
#define SEMAPHORE(provider, name)                                                                  \
    __attribute__((used, section(".probes"), visibility("hidden"))) volatile unsigned short        \
    SEMAPHORE_NAME(provider, name)
#define ENABLED(provider, name) SEMAPHORE_NAME(provider, name)

// Hits the library's probe `count` times, if it is attached.
void library_calls(long count);
