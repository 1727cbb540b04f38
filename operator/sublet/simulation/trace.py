"""A trace: the training jobs that teams submitted."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from sublet.files import MIB
from sublet.simulation.csv_reader import BadTrace, Numbers, Row, read_sheet
from sublet.text import printable

MAX_TRACE_BYTES = 64 * MIB
MAX_GPUS = 100_000
MAX_MINUTES = 3 * 365 * 24 * 60

_REQUIRED = ("team", "gpus", "submit_minute", "duration_minutes")
_OPTIONAL = ("priority", "preemptible", "deadline", "deadline_minutes")
_NUMERIC = tuple(name for name in (*_REQUIRED, *_OPTIONAL) if name not in ("team", "preemptible"))
_YES = ("true", "yes", "y", "t", "1", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
_NO = ("false", "no", "n", "f", "0", "falsch", "faux", "falso", "onwaar")
_INT32 = 2**31 - 1


@dataclass(frozen=True, slots=True)
class Submission:
    """One job of a trace. Times are whole minutes."""

    team: str
    gpus: int
    submitted: int
    duration: int
    priority: int = 0
    preemptible: bool | None = None
    """Whether the job writes checkpoints. If None, that is drawn at random."""
    deadline: int | None = None
    """The longest that the job may run, like `activeDeadlineSeconds`."""


@dataclass(frozen=True)
class Trace:
    jobs: Sequence[Submission]
    """The jobs in order of submission, starting at minute 0."""
    ignored_columns: Sequence[str] = ()


def read_trace(data: bytes, decimal_mark: str | None = None) -> Trace:
    """Parses a trace from CSV. Raises BadTrace if it cannot be read."""
    sheet = read_sheet(data, _REQUIRED, _OPTIONAL)
    rows = sheet.rows[:-1] if sheet.rows and _is_total(sheet.rows[-1]) else sheet.rows
    if not rows:
        raise BadTrace("it has a header and no jobs")
    numbers = Numbers(sheet, _NUMERIC, decimal_mark)
    times = [_number(numbers, row, "submit_minute", 0, 10**12) for row in rows]
    first, jobs = min(times), []
    for row, time in zip(rows, times, strict=True):
        if time - first > MAX_MINUTES:
            raise row.complaint("submit_minute", "is more than three years after the first job; is it in minutes?")
        jobs.append(_submission(numbers, row, math.floor(time) - math.floor(first)))
    return Trace(sorted(jobs, key=lambda job: job.submitted), sheet.ignored)


def _is_total(row: Row) -> bool:
    return row.cells["team"].lower().rstrip(":") in ("total", "totals", "grand total", "sum")


def _submission(numbers: Numbers, row: Row, submitted: int) -> Submission:
    team = unicodedata.normalize("NFC", " ".join(printable(row.cells["team"], 253).split()))
    if not team:
        raise row.complaint("team", "must name a team")
    gpus = _whole(numbers, row, "gpus", 0, MAX_GPUS)
    duration = _minutes(numbers, row, "duration_minutes")
    priority = _whole(numbers, row, "priority", -_INT32, _INT32) if row.cells.get("priority") else 0
    deadlines = (_minutes(numbers, row, name) for name in ("deadline_minutes", "deadline") if row.cells.get(name))
    return Submission(team, gpus, submitted, duration, priority, _flag(row, "preemptible"), next(deadlines, None))


def _number(numbers: Numbers, row: Row, column: str, least: int, most: int) -> float:
    if not least <= (number := numbers.read(row, column)) <= most:
        raise row.complaint(column, f"must be from {least:,} to {most:,}")
    return number


def _whole(numbers: Numbers, row: Row, column: str, least: int, most: int) -> int:
    if not (number := _number(numbers, row, column, least, most)).is_integer():
        raise row.complaint(column, "must be a whole number")
    return int(number)


def _minutes(numbers: Numbers, row: Row, column: str) -> int:
    return max(1, math.ceil(_number(numbers, row, column, 0, MAX_MINUTES)))


def _flag(row: Row, column: str) -> bool | None:
    word = row.cells.get(column, "").lower()
    if word and word not in (*_YES, *_NO):
        raise row.complaint(column, "must be true or false")
    return word in _YES if word else None
