"""Devices, distribution strategies, models and checkpoints in TensorFlow."""
