"""Builds a job's pods, Service and ConfigMap. Nothing here talks to the API server."""
