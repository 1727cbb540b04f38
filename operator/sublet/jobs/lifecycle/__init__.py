"""Decides a job's next phase from the state of its pods."""
