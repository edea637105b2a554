#!/bin/sh
# Stands in front of rustc for the workspace's own crates, and adds what libFuzzer steers by.
# The dependencies stay as the tests built them.
exec "$@" -Copt-level=1 -Cdebug-assertions -Coverflow-checks -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=3 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares
