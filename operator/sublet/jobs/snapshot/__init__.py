"""Describes queued and admitted jobs to the planner."""
