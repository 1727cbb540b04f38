"""What the workloads share, whatever their framework."""
