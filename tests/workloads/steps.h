// The main loop of a workload that takes steps such as `ticks 5`.

#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Takes one step, and returns its reply.
static long step(const char *name, long count);

// Takes the steps in the arguments or, if there are none, one for each line of input.
static int take_steps(int argc, char **argv) {
    for (int i = 1; i + 1 < argc; i += 2) {
        printf("%ld\n", step(argv[i], strtol(argv[i + 1], NULL, 10)));
        fflush(stdout);
    }
    char line[64];
    while (argc == 1 && fgets(line, sizeof line, stdin)) {
        char *rest = line + strcspn(line, " \n");
        long count = strtol(rest, NULL, 10);
        *rest = '\0';
        printf("%ld\n", step(line, count));
        fflush(stdout);
    }
    return 0;
}
