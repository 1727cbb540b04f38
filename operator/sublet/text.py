"""Helpers for formatting messages, and for making untrusted text safe to print."""

import re
from collections.abc import Sequence
from datetime import timedelta

_ESCAPE_SEQUENCES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def duration(span: timedelta) -> str:
    """Writes a duration as Kubernetes does, such as 1h30m, to the second."""
    minutes, seconds = divmod(round(span.total_seconds()), 60)
    parts = zip((*divmod(minutes, 60), seconds), "hms", strict=True)
    return "".join(f"{number}{unit}" for number, unit in parts if number) or "0s"


def some(items: Sequence[str], limit: int, separator: str = "; ") -> str:
    """Joins the first `limit` items, and says how many more there are."""
    rest = [f"and {len(items) - limit} more"] if len(items) > limit else []
    return separator.join([*items[:limit], *rest])


def strip_controls(text: str) -> str:
    """Removes escape sequences and control characters, which could manipulate a terminal."""
    return _CONTROL_CHARACTERS.sub("", _ESCAPE_SEQUENCES.sub("", text))


def printable(text: str, limit: int = 1000) -> str:
    """Makes text from a user's process safe to show in somebody else's terminal, and truncates it to `limit`."""
    text = strip_controls(text).strip()
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def last_lines(text: str, lines: int = 20, limit: int = 2000) -> str:
    return printable("\n".join(text.rstrip().splitlines()[-lines:])[-limit:], limit)


def size(number: float) -> str:
    """Writes a number of bytes as one word, such as 1.5MB."""
    units = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3))
    return next((f"{number / scale:.1f}{unit}" for unit, scale in units if number >= scale), f"{number:.0f}B")
