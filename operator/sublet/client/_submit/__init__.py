"""Turns a user's script and options into the objects that make up a job."""
