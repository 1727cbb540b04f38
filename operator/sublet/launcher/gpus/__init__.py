"""The GPU part of the report: how many GPUs the framework sees, why it sees too few, and how many it uses."""
