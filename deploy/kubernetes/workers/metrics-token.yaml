apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: fitd-metrics
spec:
  secretTargetRef:
    - {parameter: token, name: fitd-tokens, key: metrics}
