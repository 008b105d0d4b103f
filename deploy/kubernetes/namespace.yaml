apiVersion: v1
kind: Namespace
metadata:
  name: fitd
  labels:
    pod-security.kubernetes.io/enforce: restricted
