// Loads, calls and unloads the libraries `plugin0.so`, `plugin1.so` and so on, one at a time.
//
// build: plugins

#include <dlfcn.h>

#include "steps.h"

static void *library;

static long step(const char *name, long count) {
    if (strcmp(name, "load") == 0) {
        char path[64];
        snprintf(path, sizeof path, "./plugin%ld.so", count);
        library = dlopen(path, RTLD_NOW);
        return library ? 0 : -1;
    }
    if (strcmp(name, "call") == 0) {
        void (*calls)(long) = (void (*)(long))dlsym(library, "library_calls");
        calls(count);
    } else if (strcmp(name, "unload") == 0) {
        return dlclose(library);
    }
    return 0;
}

int main(int argc, char **argv) { return take_steps(argc, argv); }
