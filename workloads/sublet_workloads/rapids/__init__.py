"""What the RAPIDS workloads share."""
