# Two workers train a Keras CNN on handwritten digits with Horovod. See docs/reference/workloads.md.
apiVersion: sublet.dev/v1alpha1
kind: GpuTrainingJob
metadata:
  name: horovod-images
spec:
  workload: horovod-images
  workers: 2
