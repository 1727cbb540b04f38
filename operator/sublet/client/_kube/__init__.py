"""Blocking access to the API server, with the caller's credentials."""
