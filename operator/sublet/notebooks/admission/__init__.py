"""The mutating webhook, which sets the GPUs of each new notebook pod and holds it at a scheduling gate.

It also makes the eviction of a notebook wait for a save.
"""
