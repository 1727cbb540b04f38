"""Reads what workers report about their GPUs, failures and results."""
