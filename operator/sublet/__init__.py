"""Sublet lends idle notebooks' GPUs to training jobs on Kubernetes."""

__version__ = "0.2.0"
