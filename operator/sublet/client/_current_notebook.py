"""Talks to the managed notebook that this process runs in, if it runs in one."""

import os
import socket

from sublet.api import GpuTrainingJob
from sublet.client.errors import BadInput, SubletError, WouldNeverStart
from sublet.kernel.magic import Mailbox, Refused

_MAX_HOSTNAME = 63


def mailbox() -> Mailbox:
    """Returns the mailbox in which `%sublet` leaves requests for the operator.

    Using it needs no permission to patch pods. Raises BadInput if the operator is not reading it.
    """
    try:
        box = Mailbox()
        box.ask("status")
    except (ImportError, Refused):
        raise BadInput(
            "lend: this is not a notebook that Sublet manages. If it has just started, try again in a minute;"
            " otherwise no NotebookGpuQuota selects it, or Sublet cannot reach it"
        ) from None
    return box


def lend(box: Mailbox) -> str:
    try:
        return box.ask("lend")
    except Refused as refusal:
        raise SubletError(f"lend: {refusal}") from None


def refuse_to_wait_for_itself(job: GpuTrainingJob, *, lending: bool) -> None:
    """Raises WouldNeverStart if the job needs the GPUs of the notebook that is waiting for it.

    A notebook with a running cell is in use, and a notebook in use never lends, so the wait would never end.
    """
    if "KUBERNETES_SERVICE_HOST" not in os.environ or job.status.phase != "Queued":
        return
    host = socket.gethostname()
    if not any(name[:_MAX_HOSTNAME].rstrip("-.") == host for name in job.status.needs_notebooks):
        return
    cure = (
        "It lends them, and restarts with its variables, once nothing has run for a few seconds. Wait again after that."
        if lending
        else "Run `%sublet lend` in a cell, and wait again once the notebook has restarted with its variables."
        " Next time, submit with lend=True."
    )
    raise WouldNeverStart(
        f"job {job.name} needs the GPUs of this notebook, which keeps them for as long as anything runs in it,"
        f" this wait included. {cure} The job stays queued: {job.status.message}"
    )
