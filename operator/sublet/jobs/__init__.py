"""The controller for GpuTrainingJobs. Start at `controller.py`."""
