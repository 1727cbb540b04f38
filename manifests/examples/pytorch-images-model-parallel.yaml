# Each of two workers splits the model between its two GPUs. See docs/reference/workloads.md.
apiVersion: sublet.dev/v1alpha1
kind: GpuTrainingJob
metadata:
  name: pytorch-images-model-parallel
spec:
  workload: pytorch-images
  args: [--mode, model-parallel]
  workers: 2
  gpusPerWorker: 2
  processes: PerWorker
