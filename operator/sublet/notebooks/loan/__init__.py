"""Carries out a loan: saves a notebook's state, restarts its pod and restores the state.

`state_machine.py` defines every change of a GpuLoan's status. In each cycle `next_action.py` picks what to do. The
actions in `save_and_stop.py`, `save_for_eviction.py` and `start_and_restore.py` talk to Kubernetes and Jupyter, and
report events to `status_writer.py`, which stores the status that the state machine returns.
"""
