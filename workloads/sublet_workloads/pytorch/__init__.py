"""Devices, process groups, models and checkpoints in PyTorch."""
