"""Limits restarts that do not have their effect. The count is in the GpuLoan, so it outlives the operator. Pure."""

from datetime import timedelta
from typing import Any

from sublet.api.loan import LoanStatus, Move, Obstacle
from sublet.notebooks.loan.status_writer import obstacle
from sublet.notebooks.model import Notebook
from sublet.text import printable

REASON = "RestartsFailed"
MAX_FAILED_RESTARTS = 3
"""After this many in a row, Sublet restarts the notebook only when its user asks."""
MAX_REPLACED_PODS = 2
"""Within one move."""
MAX_RESTORES = 5
"""Loading a save can itself kill the server, by filling its memory."""

SUCCESS: dict[str, Any] = {"failed_restarts": 0, "last_failure": None}

_FIRST_PAUSE = timedelta(minutes=2)
_MAX_DOUBLINGS = 9


def failure(record: LoanStatus, why: str, move: Move | None = None, *, pause: bool = True) -> dict[str, Any]:
    """The changes to a record that count a failed restart. A move counts once, however much goes wrong in it."""
    failures = record.failed_restarts + (0 if move and move.failed else 1)
    changes: dict[str, Any] = {"failed_restarts": failures, "last_failure": printable(why)}
    if move:
        changes["move"] = move.but(failed=True)
    if pause:
        changes["obstacle"] = obstacle(REASON, why, _FIRST_PAUSE * 2 ** min(max(failures - 1, 0), _MAX_DOUBLINGS))
    return changes


def pause_after_failure(record: LoanStatus) -> Obstacle | None:
    """The one kind of obstacle that outlasts the move in which it arose."""
    return record.obstacle if record.obstacle and record.obstacle.reason == REASON else None


def exhausted(notebook: Notebook) -> str | None:
    """Why Sublet has given up restarting it, if it has."""
    record, allowed = notebook.record, MAX_FAILED_RESTARTS
    if notebook.group:
        # A Deployment's replicas cannot be told apart, so every restart of one counts, and each replica adds one.
        record, allowed = notebook.group.record, allowed + len(notebook.group.twins)
    if record.failed_restarts < allowed:
        return None
    return f"Sublet has given up after {record.failed_restarts} failed restarts ({record.last_failure})"
