# Images a second on one worker and on two, and the scaling efficiency. See docs/reference/workloads.md.
apiVersion: sublet.dev/v1alpha1
kind: GpuTrainingJob
metadata:
  name: horovod-benchmark
spec:
  workload: horovod-benchmark
  workers: 2
