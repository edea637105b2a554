# perfsieve beside one application: it records that application's scheduling and a profile.
#   kubectl exec redis -c perfsieve -- perfsieve ctl /run/perfsieve/control.sock status
apiVersion: v1
kind: ConfigMap
metadata:
  name: perfsieve-sidecar
data:
  serve.toml: |
    [target]
    comm = "redis-server"

    [[rule]]
    events = "sched:*"
    exclude = "sched:sched_stat_*"

    [[rule]]
    events = "cpu-clock/freq=99,call-graph=auto/"

    [output]
    path = "/var/lib/perfsieve/perf.data"
    buildid-dir = "/var/lib/perfsieve/binaries"
    buildid-budget = "256M"
    switch-output = ["64M", "10m"]
    disk-budget = "512M"

    [control]
    listen = "unix:/run/perfsieve/control.sock"

    [metrics]
    listen = "0.0.0.0:9464"

    [log]
    format = "json"
---
apiVersion: v1
kind: Pod
metadata:
  name: redis
spec:
  # The sidecar sees the application's processes, under the pids that the application knows.
  shareProcessNamespace: true
  containers:
    - name: redis
      image: redis:7
    - name: perfsieve
      # Push the archive from `cargo xtask dist` to your registry, and name it here.
      image: perfsieve:0.1.0
      securityContext:
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
          # SYS_PTRACE reads the mappings and files of another user's processes, for symbols.
          add: [BPF, PERFMON, SYS_PTRACE]
      resources:
        requests: {cpu: 50m, memory: 128Mi}
        limits: {memory: 256Mi}
      ports:
        - {name: metrics, containerPort: 9464}
      readinessProbe:
        httpGet: {path: /readyz, port: metrics}
      volumeMounts:
        - {name: config, mountPath: /etc/perfsieve, readOnly: true}
        - {name: tracefs, mountPath: /sys/kernel/tracing, readOnly: true}
        - {name: recordings, mountPath: /var/lib/perfsieve}
        - {name: run, mountPath: /run/perfsieve}
  volumes:
    - name: config
      configMap: {name: perfsieve-sidecar}
    - name: tracefs
      hostPath: {path: /sys/kernel/tracing, type: Directory}
    - name: recordings
      # Room for disk-budget, buildid-budget and two more files. Beyond it the pod is evicted.
      emptyDir: {sizeLimit: 1Gi}
    - name: run
      emptyDir: {medium: Memory}
