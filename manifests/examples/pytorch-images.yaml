# A bundled workload: four ranks train a small CNN on handwritten digits. See docs/reference/workloads.md.
apiVersion: sublet.dev/v1alpha1
kind: GpuTrainingJob
metadata:
  name: pytorch-images
spec:
  workload: pytorch-images
  workers: 2
  gpusPerWorker: 2
