"""Finds out whether a job's pods would be accepted, before it is admitted or anyone is disturbed for it."""
