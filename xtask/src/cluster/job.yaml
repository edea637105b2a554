# A container that makes exactly 100 calls of sync(2), and ends.
apiVersion: v1
kind: Pod
metadata:
  name: job
spec:
  restartPolicy: Never
  containers:
    - name: worker
      image: busybox:1
      # The file appears once the kubelet has named the container.
      command:
        - /bin/busybox
        - sh
        - -c
        - until [ -e /gate/open ]; do sleep 1; done; for i in $(seq 100); do sync; done
      volumeMounts:
        - {name: gate, mountPath: /gate}
  volumes:
    - name: gate
      hostPath: {path: /run/gate, type: DirectoryOrCreate}
