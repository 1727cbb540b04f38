# Totals a year of flight delays from a built-in Kafka broker, into totals.parquet in the job's checkpoint folder.
# See docs/reference/rapids.md.
apiVersion: sublet.dev/v1alpha1
kind: GpuTrainingJob
metadata:
  name: rapids-aggregate
spec:
  workload: rapids-aggregate
  checkpoint: {claimName: rapids-aggregate}
  # For a stream of your own:
  # args: [--brokers, "kafka:9092", --topic, orders, --group-by, country, --value, amount]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rapids-aggregate
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
