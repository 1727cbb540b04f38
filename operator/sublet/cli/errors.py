"""Turns expected errors into a one-line message and an exit code."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer

from sublet.text import printable

FAILED, BAD_INPUT, NO_CLUSTER, INTERRUPTED = 1, 2, 3, 130


def note(message: str) -> None:
    """Prints a message on standard error, so that standard output holds only the command's result."""
    typer.echo(f"sublet: {printable(message, 8000)}", err=True)


def fail(message: str, code: int = FAILED) -> NoReturn:
    note(message)
    raise SystemExit(code)


class _Warnings(logging.Handler):
    """Prints the client's warnings. The operator's loggers have longer names, and their own handler."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "sublet":
            note(f"warning: {record.getMessage()}")


_WARNINGS = _Warnings(logging.WARNING)


@contextmanager
def explained() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal's encoding may not cover all of users' text.
        sys.stdout.reconfigure(errors="replace")
    logging.getLogger("sublet").addHandler(_WARNINGS)
    try:
        yield
    except Exception as error:
        from sublet.client import BadInput, CannotConnect, SubletError

        if not isinstance(error, SubletError | OSError):
            raise
        fail(
            str(error),
            BAD_INPUT if isinstance(error, BadInput) else NO_CLUSTER if isinstance(error, CannotConnect) else FAILED,
        )
