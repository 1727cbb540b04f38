"""Chooses the notebooks that lend, and the jobs that are preempted, to make room for a workload."""
