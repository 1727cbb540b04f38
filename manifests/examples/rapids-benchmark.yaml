# Times cuDF against pandas on a million rows. See docs/reference/rapids.md.
apiVersion: sublet.dev/v1alpha1
kind: GpuTrainingJob
metadata:
  name: rapids-benchmark
spec:
  workload: rapids-benchmark
