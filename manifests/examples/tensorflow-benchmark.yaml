# The CPU against a GPU, in TensorFlow. See docs/reference/workloads.md.
apiVersion: sublet.dev/v1alpha1
kind: GpuTrainingJob
metadata:
  name: tensorflow-benchmark
spec:
  workload: tensorflow-benchmark
