# Trains a text classifier with spaCy, and leaves it in model-best in its checkpoint folder. See docs/reference/spacy.md.
apiVersion: sublet.dev/v1alpha1
kind: GpuTrainingJob
metadata:
  name: spacy-train
spec:
  workload: spacy-train
  checkpoint: {claimName: spacy-train}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: spacy-train
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
