"""Injects faults around a running operator, and checks its promises from outside. The tests and the soak use it."""
