"""Turns the cached Kubernetes objects into the snapshot that the planner reads."""
