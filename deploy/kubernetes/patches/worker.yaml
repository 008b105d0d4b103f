# A worker has no probes: it has no port, watches its own training process, and exits when it
# cannot go on.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-worker
spec:
  # A rollout stalls on a worker that exits as it starts, before it replaces those that work.
  # It may first wait a minute for a busy TPU.
  minReadySeconds: 120
  template:
    metadata:
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    spec:
      # Time to end the step or compilation in hand, and to upload a checkpoint.
      terminationGracePeriodSeconds: 120
      containers:
        - name: fitd
          env:
            - {name: FITD_URL, value: "http://fitd:8000"}
            - name: FITD_TOKEN
              valueFrom:
                secretKeyRef: {name: fitd-tokens, key: worker}
