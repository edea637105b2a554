// A library with a guarded USDT probe: one copy for `usdt` to link, and one for it to load.
//
// build: libusdt_linked.so -shared -fPIC -DPROVIDER=linked
// build: libusdt_loaded.so -shared -fPIC -DPROVIDER=loaded

#include "usdt.h"

SEMAPHORE(PROVIDER, call);

void library_calls(long count) {
    for (long i = 0; i < count; i++) {
        if (ENABLED(PROVIDER, call)) {
            STAP_PROBE1(PROVIDER, call, i);
        }
    }
}
