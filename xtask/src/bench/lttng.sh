#!/bin/sh
# Usage: lttng.sh TOOLS EVENT OUTPUT PROGRAM [ARG...], in a mount namespace of its own.
# Runs PROGRAM, of this directory, under LTTng-UST, and writes a line to OUTPUT for each event.
set -eu
usr=$1/usr event=$2 output=$3 program=$4
shift 4
LD_LIBRARY_PATH=$usr/lib/$(uname -m)-linux-gnu
export LD_LIBRARY_PATH PATH="$usr/bin:$PATH" LTTNG_SESSION_CONFIG_XSD_PATH="$usr/share/xml/lttng"

# No other program may find this daemon.
mount -t tmpfs none /run
mkdir /run/bench
mount --bind . /run/bench
mount -t tmpfs none /dev/shm
cd /run/bench
export HOME=/run/bench
lttng-sessiond --no-kernel --quiet --consumerd64-path "$LD_LIBRARY_PATH/lttng/libexec/lttng-consumerd" >&2 &
daemon=$!
trap 'kill $daemon; wait $daemon' EXIT

control() { lttng --no-sessiond "$@" >&2; }
until control list; do
    kill -0 $daemon
    sleep 0.05
done
control create session --output /run/bench/trace
control enable-channel --userspace --subbuf-size 2M --num-subbuf 4 channel
control add-context --userspace --type vpid --type vtid --type ip
control enable-event --userspace --channel channel "$event"
control start
LTTNG_UST_REGISTER_TIMEOUT=-1 "./$program" "$@"
control destroy
babeltrace2 trace | sed 's/^/=/' >"$output"
rm -r trace
