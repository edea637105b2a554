#!/bin/busybox sh
# shellcheck shell=dash
# A guest's first process: it sets up a small system, runs /job, and reports how that went.
set -eu
export PATH=/usr/bin:/bin HOME=/root

if [ "${1-}" != rooted ]; then
    /bin/busybox --install -s /bin
    mkdir -p /dev /etc /mnt /proc /root /run /sys /tmp
    # pivot_root, which container runtimes use, refuses the initial root. A bind mount of it will do.
    mount --bind / /mnt
    cd /mnt
    mount --move . /
    exec chroot . /init rooted
fi

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t tracefs tracefs /sys/kernel/tracing
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs devtmpfs /dev
mkdir -p /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
# The tests name files of the checkout by their paths on the host, which may be under /tmp.
mount -t tmpfs tmpfs /mnt
cp -a /tmp/. /mnt
chmod 1777 /mnt
mount --move /mnt /tmp
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
echo '+cpu +memory +pids' >/sys/fs/cgroup/cgroup.subtree_control
printf 'root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n' >/etc/passwd
printf 'root:x:0:\nnogroup:x:65534:\n' >/etc/group
hostname guest
ip link set lo up

uname -srm
cd /root
status=0
sh /job </dev/null || status=$?
printf '\nguest exit status: %s\n' "$status"
# Setting the terminal waits until the line above has left it.
stty sane
reboot -f
