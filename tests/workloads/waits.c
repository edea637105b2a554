// Waits in known ways, for the tests of spans. Each step's count is in milliseconds, unless it says otherwise.
// build: waits -pthread -fno-omit-frame-pointer -fno-optimize-sibling-calls

#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "steps.h"

static void need(int holds) {
    if (!holds) {
        perror("waits");
        abort();
    }
}

static long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

// Returns the nanoseconds that it took.
static long nap(long milliseconds) {
    long start = now(CLOCK_MONOTONIC);
    struct timespec time = {milliseconds / 1000, milliseconds % 1000 * 1000000};
    need(clock_nanosleep(CLOCK_MONOTONIC, 0, &time, NULL) == 0);
    return now(CLOCK_MONOTONIC) - start;
}

static void move_to(int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    need(sched_setaffinity(0, sizeof set, &set) == 0);
}

// Moves to each CPU in turn, `rounds` times, and returns the number of moves.
static long migrate(long rounds) {
    cpu_set_t allowed;
    need(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    for (long i = 0; i < rounds * CPU_SETSIZE; i++) {
        if (CPU_ISSET(i % CPU_SETSIZE, &allowed)) {
            move_to((int)(i % CPU_SETSIZE));
        }
    }
    return rounds * CPU_COUNT(&allowed);
}

static void *spin_and_yield(void *milliseconds) {
    prctl(PR_SET_NAME, "competing");
    while (now(CLOCK_THREAD_CPUTIME_ID) < (long)milliseconds * 1000000) {
        for (long start = now(CLOCK_MONOTONIC); now(CLOCK_MONOTONIC) < start + 2000000;) {
        }
        sched_yield();
    }
    return NULL;
}

// Two threads each use this much of one CPU.
static void compete(long milliseconds) {
    move_to(sched_getcpu());
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) {
        need(pthread_create(&threads[i], NULL, spin_and_yield, (void *)milliseconds) == 0);
    }
    for (int i = 0; i < 2; i++) {
        pthread_join(threads[i], NULL);
    }
}

static int terminal;
static atomic_int reader;

static void *read_terminal(void *unused) {
    char line[2];
    reader = gettid();
    need(read(terminal, line, sizeof line) > 0);
    return unused;
}

// Returns once the new thread sleeps in `read`.
static pthread_t start_reader(void) {
    pthread_t thread;
    reader = 0;
    need(pthread_create(&thread, NULL, read_terminal, NULL) == 0);
    for (long number = -1; number != SYS_read; sched_yield()) {
        char text[64];
        snprintf(text, sizeof text, "/proc/self/task/%d/syscall", reader);
        FILE *file = fopen(text, "r");
        if (file) {
            number = fgets(text, sizeof text, file) && text[0] != 'r' ? strtol(text, NULL, 10) : -1;
            fclose(file);
        }
    }
    return thread;
}

// A terminal's first reader holds a mutex while it waits. Returns the thread that waited for the mutex.
static long contend(long milliseconds) {
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    need(master >= 0 && unlockpt(master) == 0);
    terminal = open(ptsname(master), O_RDWR | O_NOCTTY);
    pthread_t first = start_reader();
    pthread_t second = start_reader();
    nap(milliseconds);
    need(write(master, "a\nb\n", 4) == 4);
    pthread_join(first, NULL);
    pthread_join(second, NULL);
    return reader;
}

// Returns the child, which naps and exits.
static long in_child(long milliseconds) {
    pid_t child = fork();
    if (child == 0) {
        nap(milliseconds);
        _exit(0);
    }
    return waitpid(child, NULL, 0);
}

static void *call(void *number) {
    syscall((long)number, 0);
    return NULL;
}

static void call_in_thread(long number) {
    pthread_t thread;
    need(pthread_create(&thread, NULL, call, (void *)number) == 0);
    pthread_join(thread, NULL);
}

static void on_signal(int signal) { (void)signal; }

static long step(const char *name, long count) {
    if (strcmp(name, "nap") == 0) {
        return nap(count);
    }
    if (strcmp(name, "migrate") == 0) {
        return migrate(count);
    }
    if (strcmp(name, "contend") == 0) {
        return contend(count);
    }
    if (strcmp(name, "child") == 0) {
        return in_child(count);
    }
    if (strcmp(name, "compete") == 0) {
        compete(count);
    } else if (strcmp(name, "begin") == 0) {
        syscall(SYS_getppid);
    } else if (strcmp(name, "end") == 0) {
        syscall(SYS_getpgid, 0);
    } else if (strcmp(name, "abandon") == 0) {
        call_in_thread(SYS_getppid);
    } else if (strcmp(name, "end-in-thread") == 0) {
        call_in_thread(SYS_getpgid);
    } else if (strcmp(name, "seeks") == 0) {
        // `count` calls, each with an offset of its own, which no process's id can equal.
        for (long i = 0; i < count; i++) {
            syscall(SYS_lseek, -1, (1L << 32) + i, SEEK_SET);
        }
    } else {
        abort();
    }
    return 0;
}

int main(int argc, char **argv) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
    return take_steps(argc, argv);
}
