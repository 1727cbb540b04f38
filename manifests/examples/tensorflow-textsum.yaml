# Two workers train a summariser under MultiWorkerMirroredStrategy. See docs/reference/workloads.md.
apiVersion: sublet.dev/v1alpha1
kind: GpuTrainingJob
metadata:
  name: tensorflow-textsum
spec:
  workload: tensorflow-textsum
  workers: 2
