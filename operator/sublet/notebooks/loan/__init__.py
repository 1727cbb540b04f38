"""Carries out a loan: saves a notebook's state, restarts its pod and restores the state."""
