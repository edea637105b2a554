// A process that forks, execs and loses its main thread, a step at a time. It stays on one CPU, so
// that all its side-band records go to one ring.
//
// build: family -O1 -fno-omit-frame-pointer -pthread

#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sdt.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "steps.h"

#define MOST_SLEEPERS 64

static volatile long sum;
static pid_t sleepers[MOST_SLEEPERS];
static int sleeping;

__attribute__((noipa)) void make_calls(long count) {
    STAP_PROBE(family, calls);
    for (long i = 0; i < count; i++) {
        sum += getppid();
    }
}

// Stands for `count` libraries.
static void map_self(long count) {
    int self = open("/proc/thread-self/exe", O_RDONLY);
    for (long i = 0; i < count; i++) {
        // cppcheck-suppress leakReturnValNotUsed ; the mappings are to stay
        sum += mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, self, 0) == MAP_FAILED;
    }
    close(self);
}

// Each child makes one call, and exits.
static void fork_children(long count) {
    for (long i = 0; i < count; i++) {
        pid_t child = fork();
        if (child == 0) {
            make_calls(1);
            _exit(0);
        }
        waitpid(child, NULL, 0);
    }
}

// The children have the name `sleeper` from the start.
static void start_sleepers(long count) {
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    prctl(PR_SET_NAME, "sleeper");
    for (long i = 0; i < count && sleeping < MOST_SLEEPERS; i++) {
        pid_t child = fork();
        if (child < 0) {
            abort();
        }
        if (child == 0) {
            pause();
            _exit(0);
        }
        sleepers[sleeping++] = child;
    }
    prctl(PR_SET_NAME, name);
}

static void end_sleepers(void) {
    while (sleeping > 0) {
        kill(sleepers[--sleeping], SIGKILL);
        waitpid(sleepers[sleeping], NULL, 0);
    }
}

// Only the child returns, and takes the further steps.
static void hand_to_child(void) {
    pid_t child = fork();
    if (child != 0) {
        waitpid(child, NULL, 0);
        _exit(0);
    }
}

// Replies with the pid, and takes the further steps.
static void *carry_on(void *unused) {
    (void)unused;
    printf("%d\n", getpid());
    fflush(stdout);
    exit(take_steps(1, NULL));
}

static long step(const char *name, long count) {
    if (strcmp(name, "calls") == 0) {
        make_calls(count);
    } else if (strcmp(name, "map") == 0) {
        map_self(count);
    } else if (strcmp(name, "fork") == 0) {
        fork_children(count);
    } else if (strcmp(name, "sleepers") == 0) {
        start_sleepers(count);
    } else if (strcmp(name, "end-sleepers") == 0) {
        end_sleepers();
    } else if (strcmp(name, "child") == 0) {
        hand_to_child();
    } else if (strcmp(name, "exec") == 0) {
        execl("./second", "second", "carry-on", NULL);
        abort();
    } else if (strcmp(name, "thread") == 0) {
        pthread_t thread;
        pthread_create(&thread, NULL, carry_on, NULL);
        // `pthread_exit` would load libgcc_s.
        syscall(SYS_exit, 0);
    } else {
        abort();
    }
    return getpid();
}

int main(int argc, char **argv) {
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    sched_setaffinity(0, sizeof here, &here);
    if (argc == 2) {
        carry_on(NULL);
    }
    return take_steps(argc, argv);
}
