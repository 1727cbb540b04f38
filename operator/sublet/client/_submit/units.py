"""Reads times and memory sizes as Slurm does."""

import math
import re
from datetime import timedelta

from sublet.api.base import INT32_MAX
from sublet.client.errors import BadInput

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_NUMBER = r"\d{1,9}(?:\.\d{1,9})?"
# Slurm's six forms, by the units of their numbers.
_SLURM_TIMES = {"N": "m", "N:N": "ms", "N:N:N": "hms", "N-N": "dh", "N-N:N": "dhm", "N-N:N:N": "dhms"}


def time_limit(given: str | int | timedelta) -> int | None:
    """Returns a job's limit in seconds, or None for no limit. As in Slurm, a limit of 0 is no limit."""
    return seconds_in(given, "time") or None


def seconds_in(given: str | int | timedelta, field: str) -> int | None:
    """Returns None for a time without end. A bare number is minutes."""
    text = f"{given.total_seconds():.0f}s" if isinstance(given, timedelta) else str(given).strip().lower()
    if text in ("unlimited", "infinite"):
        return None
    if units := _SLURM_TIMES.get(re.sub(r"\d{1,9}", "N", text)):
        parts = list(zip(re.findall(r"\d+", text), units, strict=True))
    elif re.fullmatch(rf"({_NUMBER}[dhms])+", text):
        parts = re.findall(rf"({_NUMBER})([dhms])", text)
    else:
        raise BadInput(f"{field}: {given!r} is not a time such as 2h, 90 (minutes), 2:00:00 or 1-12:00:00")
    if (seconds := math.ceil(sum(float(number) * _SECONDS[unit] for number, unit in parts))) > INT32_MAX:
        raise BadInput(f"{field}: {given!r} is too long; leave it out for no limit")
    return seconds


def slurm_memory(given: str | int) -> str:
    """Returns a Kubernetes quantity. Slurm's units are powers of 1024, and a bare number is megabytes."""
    found = re.fullmatch(rf"({_NUMBER})(?:([KMGT])i?B?)?", str(given).strip(), re.IGNORECASE)
    if not (found and float(found[1])):
        raise BadInput(f"mem: {given!r} is not a size such as 16G or 4000 (megabytes)")
    return f"{found[1]}{(found[2] or 'M').upper()}i"
