"""Serves the mutating webhook over TLS."""
