"""Watches notebooks, lends their GPUs and gives them back.

Start at `controller.py`. In each cycle it finds the notebooks (`discovery`), decides what each may do (`eligibility/`)
from what the probes have seen (`activity/`), and describes them to the planner (`snapshot`). It then carries out the
plan (`loan/`) and reports (`status/`). `owners/` has one file for each kind of object that recreates a notebook's pod,
and `admission/` is the webhook that sizes those pods.
"""
