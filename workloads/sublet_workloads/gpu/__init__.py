"""Finds out which GPUs a worker can see, and why."""
