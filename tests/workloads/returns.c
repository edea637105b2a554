// Functions that end in every way that a call can. It takes steps: see steps.h.
//
// build: returns -fno-omit-frame-pointer -pthread

#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "steps.h"

#define PROBED __attribute__((noipa))

static volatile long sink;
static jmp_buf landing;
static sem_t entered;

PROBED long recurse(long depth) {
    sink = depth > 1 ? recurse(depth - 1) : 0;
    return sink + 1;
}

PROBED long twice(long n) { return 2 * n; }

PROBED long nest(long n) { return twice(n) + twice(n + 1); }

PROBED void empty(void) {}

PROBED long tail_direct(long n) { return twice(n + 10); }

PROBED size_t tail_alone(const char *text) { return strlen(text); }

PROBED long tail_pointer(long (*function)(long), long n) { return n ? function(n) : 55; }

// `n ? twice(n) : 77` with a conditional jump, which gcc does not make. `sizeless` has no extent.
long tail_if(long n);
long sizeless(void);
__asm__(".pushsection .text\n.p2align 2\n.globl tail_if, sizeless\n"
        ".type tail_if, %function\n.type sizeless, %function\n"
#ifdef __x86_64__
        "tail_if: test %rdi, %rdi\n jne twice\n mov $77, %eax\n ret\n.size tail_if, . - tail_if\n"
        "sizeless: mov $88, %eax\n ret\n"
#else
        "tail_if: cbnz x0, twice\n mov x0, 77\n ret\n.size tail_if, . - tail_if\n"
        "sizeless: mov x0, 88\n ret\n"
#endif
        ".popsection");

PROBED __attribute__((cold)) void rare(void) { sink = 0; }

// It has a jump table, and a cold part that only the table leads to.
PROBED long choose(long n) {
    switch (n) {
    case 0:
        return sink = 5;
    case 1:
        return (sink = 3) * 2;
    case 2:
        rare();
        return 7;
    case 3:
        return twice(4);
    case 4:
        return (sink = 4) + 5;
    case 5:
        return (sink = 11) - 1;
    default:
        __builtin_unreachable();
    }
}

PROBED long jump_if(long n) {
    if (n) {
        longjmp(landing, 1);
    }
    return twice(21);
}

// The call of `twice` has the stack pointer of the call of `jump_if` that never returned.
PROBED static long jump(void) {
    if (!setjmp(landing)) {
        sink = jump_if(1);
    }
    sink = twice(1);
    sink = jump_if(0);
    return sink;
}

// Leaves a call from far down the stack.
PROBED static long leave(void) {
    volatile char room[1 << 16];
    room[0] = 1;
    if (!setjmp(landing)) {
        sink = jump_if(room[0]);
    }
    return 0;
}

PROBED long split(void) { return fork() ? 1 : 2; }

PROBED void *stay(void *exits) {
    sem_post(&entered);
    if (exits) {
        syscall(SYS_exit, 0);
    }
    pause();
    return exits;
}

// Replies from inside, and returns at the next line of input.
PROBED long await(void) {
    char line[8];
    puts("inside");
    fflush(stdout);
    return fgets(line, sizeof line, stdin) ? 9 : 0;
}

static long in_child(long n) {
    pid_t child = fork();
    if (child == 0) {
        puts("started");
        fflush(stdout);
        _exit(take_steps(1, NULL));
    }
    waitpid(child, NULL, 0);
    return n;
}

PROBED long return_address(long n) { return (long)__builtin_return_address(0) + n; }

// Its first instruction is a tail call through a pointer, on x86-64.
PROBED long forward(long n, long (*function)(long)) { return function(n); }

// Whether the kernel's return probe has replaced a return address by one outside this function.
PROBED static long is_hijacked(void) {
    return labs(forward(0, return_address) - (long)is_hijacked) > 4096;
}

PROBED static long step(const char *name, long count) {
    if (!strcmp(name, "recurse")) {
        sink = recurse(count);
    } else if (!strcmp(name, "nest")) {
        sink = nest(count);
        empty();
    } else if (!strcmp(name, "tails")) {
        sink = twice(1) + tail_direct(count) + twice(2);
        sink = tail_if(0);
        sink = twice(3);
        sink = tail_if(count);
        for (long n = 0; n < 6; n++) {
            sink = choose(n);
        }
    } else if (!strcmp(name, "unknown")) {
        sink = tail_alone("four");
        sink = tail_pointer(twice, 0);
        sink = tail_pointer(twice, count);
        sink = sizeless();
    } else if (!strcmp(name, "hijacked")) {
        sink = is_hijacked();
    } else if (!strcmp(name, "jump")) {
        sink = jump();
    } else if (!strcmp(name, "leave")) {
        sink = leave();
    } else if (!strcmp(name, "fork")) {
        if (split() == 2) {
            _exit(0);
        }
        wait(NULL);
    } else if (!strcmp(name, "child")) {
        sink = in_child(count);
    } else if (!strcmp(name, "await")) {
        sink = await();
    } else if (!strcmp(name, "thread")) {
        pthread_t thread;
        pthread_create(&thread, NULL, stay, count ? &entered : NULL);
        sem_wait(&entered);
        sink = count ? pthread_join(thread, NULL) : 0;
    }
    return sink;
}

int main(int argc, char **argv) {
    sem_init(&entered, 0, 0);
    return take_steps(argc, argv);
}
