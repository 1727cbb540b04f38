# What a gang was given and can see, and an all-reduce across it. See docs/reference/workloads.md.
apiVersion: sublet.dev/v1alpha1
kind: GpuTrainingJob
metadata:
  name: gpu-check
spec:
  workload: gpu-check
  workers: 2
  gpusPerWorker: 2
