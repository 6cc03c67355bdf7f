apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: devgate-kubelet-plugin
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: devgate-kubelet-plugin
  template:
    metadata:
      labels:
        app.kubernetes.io/name: devgate-kubelet-plugin
    spec:
      nodeSelector:
        devgate.io/installed: "true"
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      containers:
        - name: plugin
          image: localhost/devgate-kubelet-plugin:0.4.0
          imagePullPolicy: IfNotPresent
          command: [/devgate-kubelet-plugin]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            runAsUser: 0  # both sockets admit only root
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # The directory, since the daemon makes its socket anew when it restarts.
            - {name: devgate, mountPath: /run/devgate, readOnly: true}
            - {name: plugins, mountPath: /var/lib/kubelet/device-plugins}
      volumes:
        - name: devgate
          hostPath: {path: /run/devgate, type: Directory}
        - name: plugins
          hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}
