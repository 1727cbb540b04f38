"""Tell Sublet's activity from the user's.

Jupyter keeps one time for each kernel, and Sublet's own calls move it. A mark pairs the time that Sublet left
behind with the user's last use before it. Once the kernel shows any other time, the mark no longer applies.
Only the server's clock is ever compared with itself.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from sublet.jupyter.api import Kernel, instant
from sublet.jupyter.model import USES, Marks

MAX_KERNELS = 100  # each has a mark, and marks are stored in a Kubernetes object

AFTER_SAVE = "after-save"
"""The key of the fingerprint that the server has after a save, for as long as its user does nothing."""
RUNNING_TERMINALS = "running-terminals"
"""Digests of the names of the terminals whose output a forced save does not take for the user's return."""
EDITED = "edited"
"""When a document was last saved, as of the latest look inside."""
MAILBOX = "mailbox"
"""The mailbox's name; or, if the server cannot hold one, the Unix time at which to try again."""
NOTICE = "notice"
"""A notice that has yet to reach the mailbox."""


def without_gone(marks: Marks, kernels: Iterable[Kernel]) -> dict[str, str]:
    keys = {AFTER_SAVE, RUNNING_TERMINALS, EDITED, MAILBOX, NOTICE, USES} | {kernel.id for kernel in kernels}
    return {key: value for key, value in marks.items() if key in keys}


def without_save(marks: Marks) -> dict[str, str]:
    return {key: value for key, value in marks.items() if key not in (AFTER_SAVE, RUNNING_TERMINALS)}


def last_edit(marks: Marks) -> datetime | None:
    with suppress(ValueError):
        return instant(marks.get(EDITED))
    return None


def mark(left_behind: datetime, last_use: datetime | None) -> str:
    return f"{left_behind.isoformat()} {last_use.isoformat() if last_use else 'never'}"


def last_use(kernel: Kernel, marks: Marks) -> datetime | None:
    left_behind, _, used = marks.get(kernel.id, "").partition(" ")
    with suppress(ValueError):
        if instant(left_behind) == kernel.last_activity:
            return None if used == "never" else instant(used)
    return kernel.last_activity
