"""Ranks and benchmark steps in Horovod."""
