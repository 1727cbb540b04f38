"""The tooling's progress messages and errors."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class DevError(Exception):
    """A failure whose message says what to do. The command line shows it without a traceback."""


@contextmanager
def exiting_on_error() -> Iterator[None]:
    """Turn a `DevError` in the block into its message and exit code 1."""
    try:
        yield
    except DevError as error:
        sys.exit(f"error: {error}")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def step(title: str) -> Iterator[None]:
    say(f"==> {title}")
    started = time.monotonic()
    yield
    if (seconds := time.monotonic() - started) >= 1:
        say(f"    done in {seconds:.0f} s")


def tail(log: Path, lines: int = 15) -> str:
    """The end of a log, headed by its path, for an error message."""
    text = log.read_text(errors="replace") if log.exists() else ""
    return "\n".join([f"The end of {log}:", *text.splitlines()[-lines:]])
