# A flight recorder on every node: it keeps the last 30 seconds of scheduling and of stacks in memory,
# and writes them out when the kernel kills a process for memory, or on `perfsieve ctl … snapshot`.
# It also serves a CPU profile and run-queue latency, by namespace, pod and container: see docs/fleet.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: perfsieve-node
data:
  serve.toml: |
    [target]
    all-cpus = true

    [[rule]]
    events = ["sched:sched_switch", "sched:sched_process_*", "signal:*", "oom:mark_victim"]

    [[rule]]
    events = "cpu-clock/freq=19,call-graph=auto/"

    [[rule]]
    events = "span:runqueue"
    name = "runqueue_seconds"
    by = ["namespace", "pod", "container"]
    hist = "duration"
    max-keys = 500

    [output]
    path = "/var/lib/perfsieve/perf.data"
    buildid-dir = "/var/lib/perfsieve/binaries"
    buildid-budget = "1G"
    overwrite = true
    window = ["64M", "30s"]
    snapshot-on = "oom:mark_victim"
    disk-budget = "2G"

    [control]
    listen = "unix:/run/perfsieve/control.sock"

    [metrics]
    listen = "0.0.0.0:9464"

    [pprof]
    listen = "0.0.0.0:6060"

    [log]
    format = "json"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: perfsieve
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: perfsieve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: perfsieve}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      tolerations:
        - {operator: Exists, effect: NoSchedule}
      containers:
        - name: perfsieve
          # Push the archive from `cargo xtask dist` to your registry, and name it here.
          image: perfsieve:0.1.0
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            # A runtime's default profile lets a container read only the processes under that same
            # profile, which leaves the host's without symbols. The field needs Kubernetes 1.30.
            appArmorProfile: {type: Unconfined}
            capabilities:
              drop: [ALL]
              # SYS_PTRACE and SYSLOG give the symbols of other processes and of the kernel.
              add: [BPF, PERFMON, SYS_PTRACE, SYSLOG]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 512Mi}
          ports:
            - {name: metrics, containerPort: 9464}
            - {name: pprof, containerPort: 6060}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          volumeMounts:
            - {name: config, mountPath: /etc/perfsieve, readOnly: true}
            - {name: tracefs, mountPath: /sys/kernel/tracing, readOnly: true}
            # These three name the node's cgroups, pods and containers.
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: pods, mountPath: /var/log/pods, readOnly: true}
            - {name: containers, mountPath: /var/log/containers, readOnly: true}
            - {name: recordings, mountPath: /var/lib/perfsieve}
            - {name: run, mountPath: /run/perfsieve}
      volumes:
        - name: config
          configMap: {name: perfsieve-node}
        - name: tracefs
          hostPath: {path: /sys/kernel/tracing, type: Directory}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: pods
          hostPath: {path: /var/log/pods, type: Directory}
        - name: containers
          hostPath: {path: /var/log/containers, type: Directory}
        - name: recordings
          hostPath: {path: /var/lib/perfsieve, type: DirectoryOrCreate}
        - name: run
          emptyDir: {medium: Memory}
---
# A profile shows the functions of every program on the node. Name your profiler's namespace here.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: perfsieve
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: perfsieve}
  ingress:
    - ports: [{port: metrics}]
    - ports: [{port: pprof}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
