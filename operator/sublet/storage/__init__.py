"""What runs in the pods that mount a claim on Sublet's behalf: the output server, and the client's helper."""

NOT_FOUND = 2
"""The exit code of a helper's command for a file that does not exist."""
