apiVersion: v1
kind: Pod
metadata:
  name: devgate-example
spec:
  runtimeClassName: devgate
  restartPolicy: Never
  containers:
    - name: job
      image: busybox:stable
      command: [ls, -l, /dev/accel0]
      resources:
        limits:
          devgate.io/sim-tpu-v4: 1
