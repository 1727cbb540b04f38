"""Decides which jobs and notebooks get which GPUs.

The planner is a pure function of a snapshot: it does no I/O and reads no clock. Start reading at `cycle.py`.
"""

from sublet.planner.cycle import plan

__all__ = ["plan"]
