// USDT probes and functions that are hit a known number of times.
//
// build: usdt -fno-omit-frame-pointer -lusdt_linked

#include <dlfcn.h>
#include <stdint.h>
#include <sys/wait.h>
#include <unistd.h>

#include "steps.h"
#include "usdt.h"

SEMAPHORE(demo, tick);
SEMAPHORE(demo, guarded);
SEMAPHORE(demo, widths);
SEMAPHORE(demo, places);
SEMAPHORE(hot, spin);

// Probed code has a section of its own, so that the program can see the breakpoints in it.
#define PROBED __attribute__((noipa, section("probed")))
extern const volatile char __start_probed[], __stop_probed[];
#define PROBED_SIZE ((long)__stop_probed - (long)__start_probed)
static char pristine[4096];

// demo:tick(number, parity) has two sites.
PROBED void ticks(long count) {
    for (long i = 0; i < count; i++) {
        if (i % 2 == 0) {
            STAP_PROBE2(demo, tick, i, (const char *)"even");
        } else {
            __asm__ volatile("nop");
            STAP_PROBE2(demo, tick, i, (const char *)"odd");
        }
    }
}

PROBED void spins(long count) {
    for (long i = 0; i < count; i++) {
        STAP_PROBE1(hot, spin, i);
    }
}

PROBED void guarded(long count) {
    for (long i = 0; i < count; i++) {
        if (ENABLED(demo, guarded)) {
            STAP_PROBE1(demo, guarded, i);
        }
    }
}

// Twelve arguments, wherever the compiler has them.
PROBED void widths(int8_t s8, uint8_t u8, int16_t s16, uint16_t u16, int32_t s32, uint32_t u32,
                   int64_t s64, uint64_t u64, const int32_t *array) {
    STAP_PROBE12(demo, widths, s8, u8, s16, u16, s32, u32, s64, u64, array[1], array[2], -9, 10);
}

const int32_t table[] = {-10, -11, -12, -13};

// Operands that are spelt out, so that each form is certain to be there. The fifth is in a
// register that the kernel does not save.
PROBED void places(const int32_t *base, long index) {
    // clang-format off
#if defined(__x86_64__)
    __asm__ volatile(STAP_PROBE_ASM(demo, places,
                     -4@4(%%rsi) -4@(%%rsi,%%rcx,4) -4@12+table(%%rip) 1@%%ah 8f@%%xmm0 -2@$-7)
                     :: "S"(base), "c"(index), "a"(0x1234L) : "memory");
#else
    // The macro takes no commas outside parentheses, so the compiler writes these addresses.
    __asm__ volatile(STAP_PROBE_ASM(demo, places, -4@%0 -4@%1 -4@%2 1@%3 8f@v0 -2@-7)
                     :: "m"(base[1]), "m"(base[index]), "m"(base[3]), "r"(0x3412L));
#endif
    // clang-format on
}

PROBED long work_add(long left, long right) { return left + right; }

PROBED size_t work_measure(const char *text) { return strlen(text); }

static void work(long count) {
    for (long i = 0; i < count; i++) {
        work_add(i, 100);
        work_measure("seven!!");
    }
}

static long load(long count) {
    void *library = dlopen("libusdt_loaded.so", RTLD_NOW);
    if (!library) {
        return -1;
    }
    void (*calls)(long) = (void (*)(long))dlsym(library, "library_calls");
    calls(count);
    // cppcheck-suppress resourceLeak ; the library stays loaded, with its probes
    return 0;
}

static long in_child(long count) {
    if (fork() == 0) {
        guarded(count);
        _exit(0);
    }
    int status = 0;
    wait(&status);
    return status;
}

// How many instructions differ from those at the start.
static long breakpoints(void) {
    long count = 0;
    for (long i = 0; i < PROBED_SIZE; i++) {
        if (__start_probed[i] != pristine[i]) {
            count++;
#if defined(__aarch64__)
            i |= 3;
#endif
        }
    }
    return count;
}

static long step(const char *name, long count) {
    if (strcmp(name, "ticks") == 0) {
        ticks(count);
    } else if (strcmp(name, "spins") == 0) {
        spins(count);
    } else if (strcmp(name, "guarded") == 0) {
        guarded(count);
    } else if (strcmp(name, "operands") == 0) {
        widths(-1, 255, -300, 65535, -70000, 4000000000U, INT64_MIN, UINT64_MAX, table);
        places(table, 2);
    } else if (strcmp(name, "work") == 0) {
        work(count);
    } else if (strcmp(name, "linked") == 0) {
        library_calls(count);
    } else if (strcmp(name, "load") == 0) {
        return load(count);
    } else if (strcmp(name, "fork") == 0) {
        return in_child(count);
    } else if (strcmp(name, "semaphore") == 0) {
        return ENABLED(demo, guarded);
    } else if (strcmp(name, "breakpoints") == 0) {
        return breakpoints();
    } else {
        abort();
    }
    return 0;
}

int main(int argc, char **argv) {
    for (long i = 0; i < PROBED_SIZE; i++) {
        pristine[i] = __start_probed[i];
    }
    return take_steps(argc, argv);
}
