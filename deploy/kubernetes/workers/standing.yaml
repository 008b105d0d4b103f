# Always there, since a prediction needs a live worker and every pool goes to zero.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fitd-worker
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: fitd-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fitd-worker}
    spec:
      containers:
        - name: fitd
          image: fitd
          args: [worker, --accelerator, cpu]
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 8Gi}
