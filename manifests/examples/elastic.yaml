apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: elastic-checkpoints}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
---
# It starts as soon as one GPU is free, grows into spare GPUs, and gives them up when other jobs wait.
apiVersion: sublet.dev/v1alpha1
kind: GpuTrainingJob
metadata: {name: elastic}
spec:
  workload: pytorch-images
  args: [--epochs, "30"]
  workers: 3
  minWorkers: 1
  checkpoint: {claimName: elastic-checkpoints}
