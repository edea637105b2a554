# shellcheck shell=dash
# The node's job: it starts containerd and the kubelet, runs the pods, and checks what they record.
# A failed check does not end it, so that one slow run shows every fault.
set -u
export PATH="/usr/sbin:$PATH"
failures=0

now() {
    cut -d. -f1 /proc/uptime
}

say() {
    echo "[$(now)s] $*"
}

show_logs() {
    tail -n 40 /var/log/containerd.log /var/log/kubelet.log /var/log/pods/*/*/*.log | cut -c1-400
}

# await WHAT COMMAND...: it gives up before the host does, so that the logs are shown.
await() {
    local what="$1" deadline=$(($(now) + 600))
    shift
    while [ "$(now)" -lt $deadline ]; do
        if "$@" >/tmp/awaited 2>&1; then
            say "ok: $what"
            return
        fi
        sleep 4
    done
    say "FAILED to see: $what"
    cat /tmp/awaited
    show_logs
    exit 1
}

fail() {
    say "FAILED: $*"
    failures=$((failures + 1))
}

# expect WHAT FILE PATTERN
expect() {
    if grep -Eq -- "$3" "$2"; then
        say "ok: $1"
    else
        fail "$1: no line matches $3"
        head -n 40 "$2" | cut -c1-300
    fi
}

# pod NAME: its status, as the kubelet has it, in /tmp/pod.
pod() {
    wget -qO- http://127.0.0.1:10255/pods | sed 's/{"metadata"/\n/g' | grep "^:{\"name\":\"$1-guest\"" >/tmp/pod
}

is_ready() {
    pod "$1" && grep -Eq '"type":"Ready",("observedGeneration":[0-9]+,)?"status":"True"' /tmp/pod
}

address_of() {
    pod "$1" && sed 's/.*"podIP":"\([^"]*\)".*/\1/' /tmp/pod
}

# id_of POD CONTAINER
id_of() {
    find /var/log/containers -name "$1-guest_*_$2-*.log" | sed 's/.*-//; s/\.log//' | grep .
}

is_gone() {
    [ -z "$(find /sys/fs/cgroup/kubepods -name "$1")" ]
}

# inside POD ARGS...: what `kubectl exec POD -c perfsieve -- perfsieve ARGS...` comes to.
inside() {
    local id
    id=$(id_of "$1" perfsieve)
    shift
    runc --root /run/containerd/runc/k8s.io exec "$id" perfsieve "$@" >/tmp/out 2>&1 || {
        fail "perfsieve $*"
        cat /tmp/out
    }
}

ctl() {
    local pod="$1"
    shift
    inside "$pod" ctl /run/perfsieve/control.sock "$@"
}

start_node() {
    insmod /modules/overlay.ko
    insmod /modules/veth.ko
    mkdir -p /var/lib /var/log /etc/kubernetes/manifests
    mount -t tmpfs tmpfs /var/lib
    mount --make-rshared /
    echo 127.0.0.1 localhost guest >/etc/hosts
    echo 0123456789abcdef0123456789abcdef >/etc/machine-id
    touch /etc/resolv.conf
    # docs/deploy.md tells users to lower Debian's level of 3.
    echo 2 >/proc/sys/kernel/perf_event_paranoid
    # The guest has no way out. The kubelet wants an address that is not on loopback.
    ip link add node type veth peer name other
    ip address add 10.87.0.1/24 dev node
    containerd >/var/log/containerd.log 2>&1 &
    await containerd grep -q 'successfully booted' /var/log/containerd.log
    for image in busybox redis perfsieve; do
        ctr -n k8s.io images import --base-name "docker.io/library/$image" "/images/$image.tar" || exit 1
    done
    # On a busy host, more than the window's 30 seconds pass between the job and its snapshot.
    sed -i '/^window/s/30s/1h/' /config/perfsieve-node/serve.toml
    cp /pods/redis.json /pods/perfsieve.json /etc/kubernetes/manifests
    kubelet --config /etc/kubernetes/kubelet.json --node-ip 10.87.0.1 >/var/log/kubelet.log 2>&1 &
    await "the kubelet" grep -q 'Started kubelet' /var/log/kubelet.log
    await "the sidecar's pod is ready" is_ready redis
    await "the DaemonSet's pod is ready" is_ready perfsieve
    redis=$(address_of redis)
    agent=$(address_of perfsieve)
}

# Keeps redis in one function, until the file /tmp/enough appears.
count_bits() {
    redis-cli -h "$redis" setbit bits 99999999 1
    until [ -e /tmp/enough ]; do redis-cli -h "$redis" -r 4 bitcount bits; done
} >/dev/null

profile_has() {
    wget -qO /tmp/profile "http://$agent:6060/debug/pprof/profile?seconds=10" &&
        zcat /tmp/profile | strings -n 3 >/tmp/strings &&
        grep -q "$1" /tmp/strings
}

# scrape ADDRESS
scrape() {
    await "the metrics at $1" wget -qO /tmp/metrics "http://$1:9464/metrics"
}

check_profile() {
    count_bits &
    await "a profile with redis's function" profile_has redisPopcount
    touch /tmp/enough
    wait $!
    for word in namespace shop redis-guest container /kubepods/; do
        expect "the profile has $word" /tmp/strings "$word"
    done
}

check_sidecar() {
    # Only the reply to PING is 7 bytes long.
    ctl redis enable-event syscalls:sys_enter_write --filter 'count == 7'
    redis-cli -h "$redis" -r 500 ping >/dev/null
    ctl redis rotate
    scrape "$redis"
    expect "the sidecar counts 500 replies" /tmp/metrics '^perfsieve_events_kept_total\{event="syscalls:sys_enter_write"\} 500$'
    expect "the sidecar sees scheduling" /tmp/metrics '^perfsieve_events_kept_total\{event="sched:sched_switch"\} [1-9]'
    inside redis report -i /var/lib/perfsieve --buildid-dir /var/lib/perfsieve/binaries -n --no-children -g none --sort container,symbol
    expect "the sidecar names redis's container and function" /tmp/out "$(id_of redis redis | cut -c1-12) +\[\.\] redisPopcount"
}

check_job() {
    ctl perfsieve enable-event syscalls:sys_enter_sync
    ctl perfsieve enable-event syscalls:sys_enter_sync --by namespace,pod,container --name syncs
    cp /pods/job.json /etc/kubernetes/manifests
    await "the job's container" id_of job worker
    worker=$(id_of job worker)
    touch /run/gate/open
    await "the end of the job's container" is_gone "$worker"
    ctl perfsieve snapshot
    file=$(sed -n 's/^Wrote //p' /tmp/out)
    rm /etc/kubernetes/manifests/job.json
    scrape "$agent"
    grep ^perfsieve_syncs /tmp/metrics >/tmp/series
    expect "the metric counts the job's 100 calls by name" /tmp/series '\{namespace="batch",pod="job-guest",container="worker"\} 100$'
    inside perfsieve report -i "$file" -n --no-children -g none --sort namespace,pod,container
    expect "the snapshot has them by name" /tmp/out ' 100 +batch +job-guest +worker'
    perf report -i "$file" --stdio -n --no-children -g none --sort cgroup >/tmp/out 2>&1
    expect "perf finds their cgroup" /tmp/out " 100 +/kubepods/besteffort/pod[^/]*/$worker"
}

start_node
check_profile
check_sidecar
check_job
for name in redis perfsieve; do
    pod $name
    if grep -q '"restartCount":[1-9]' /tmp/pod; then fail "a container of $name has restarted"; fi
done
tail -n 20 /var/log/pods/*/perfsieve/*.log | cut -c1-400
say "$failures checks failed"
[ "$failures" = 0 ]
