"""Decides whether a notebook may lend its GPUs, or is ready to have them back."""
