# One process splits each batch between two GPUs. See docs/reference/workloads.md.
apiVersion: sublet.dev/v1alpha1
kind: GpuTrainingJob
metadata:
  name: pytorch-images-data-parallel
spec:
  workload: pytorch-images
  args: [--mode, data-parallel]
  gpusPerWorker: 2
  processes: PerWorker
