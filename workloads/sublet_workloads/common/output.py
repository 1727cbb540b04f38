"""What a workload prints: progress, errors and its result."""

import json
import os
import socket
import sys
from collections.abc import Mapping
from pathlib import Path


class WorkloadError(SystemExit):
    """A problem that the user can fix. It ends the process with one line and exit code 1, not a traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(f"error: {message}")


def say(line: str) -> None:
    """Print a line with one write, so that ranks that share a log cannot split it."""
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()


def node() -> str:
    return os.environ.get("NODE_NAME") or socket.gethostname()


def placement(rank: int, world_size: int, device: str) -> None:
    say(f"rank {rank} of {world_size} on {node()} uses {device}")


def result(values: Mapping[str, object]) -> None:
    """Print the result as one JSON object, and leave it for the job's `status.result`. Call it last, on rank 0.

    Sublet takes up to 2,048 bytes, with finite numbers only.
    """
    say(json.dumps(values))
    if path := os.environ.get("SUBLET_RESULT_FILE"):
        try:
            # Write in place. The file is a mount of its own, so another file cannot be renamed onto it.
            Path(path).write_text(json.dumps(values, separators=(",", ":")))
        except OSError as error:
            say(f"warning: cannot write the result to {path}: {error.strerror}")


def shorten(text: str, limit: int) -> str:
    """Cut a text to fit `limit` bytes of JSON, in which one character can take twelve bytes."""
    text = text[:limit]
    while len(json.dumps(text)) - 2 > limit:
        text = text[:-1]
    return text
