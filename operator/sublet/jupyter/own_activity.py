"""Distinguish Sublet's own activity in a server from the user's.

Jupyter keeps one activity time for each kernel, and Sublet's calls change it too. After a call, Sublet records a mark:
the activity time that the call left, paired with the user's last use before it. As soon as the kernel shows any other
time, the mark no longer applies. Times from the server's clock are compared only with each other.

A kernel's mark has the kernel's id as its key. The constants below are the other keys.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from sublet.jupyter.api import Kernel, instant
from sublet.jupyter.model import USES, Marks

MAX_KERNELS = 100  # Each kernel has a mark, and the marks are stored in a Kubernetes object.

AFTER_SAVE = "after-save"
"""The server's fingerprint after a save. The server keeps that fingerprint for as long as its user does nothing."""
RUNNING_TERMINALS = "running-terminals"
"""Digests of the names of the terminals that were running a command at a forced save. Their output is not use."""
EDITED = "edited"
"""When a document was last saved, as of the latest `look_inside`."""
MAILBOX = "mailbox"
"""The mailbox's name or, if the server cannot store a mailbox, the Unix time at which to try again."""
NOTICE = "notice"
"""A notice for the user that has not been written to the mailbox yet."""


def without_closed_kernels(marks: Marks, kernels: Iterable[Kernel]) -> dict[str, str]:
    keys = {AFTER_SAVE, RUNNING_TERMINALS, EDITED, MAILBOX, NOTICE, USES} | {kernel.id for kernel in kernels}
    return {key: value for key, value in marks.items() if key in keys}


def without_save_marks(marks: Marks) -> dict[str, str]:
    return {key: value for key, value in marks.items() if key not in (AFTER_SAVE, RUNNING_TERMINALS)}


def last_edit(marks: Marks) -> datetime | None:
    with suppress(ValueError):
        return instant(marks.get(EDITED))
    return None


def mark(own_activity: datetime, last_use: datetime | None) -> str:
    return f"{own_activity.isoformat()} {last_use.isoformat() if last_use else 'never'}"


def last_use(kernel: Kernel, marks: Marks) -> datetime | None:
    own_activity, _, used = marks.get(kernel.id, "").partition(" ")
    with suppress(ValueError):
        if instant(own_activity) == kernel.last_activity:
            return None if used == "never" else instant(used)
    return kernel.last_activity
