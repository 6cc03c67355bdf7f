apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: devgate
handler: devgate
scheduling:
  nodeSelector:
    devgate.io/installed: "true"
