"""Counts the GPU time that each namespace uses, for reports and for fair sharing."""
