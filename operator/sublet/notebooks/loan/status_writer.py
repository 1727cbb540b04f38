"""Writes a notebook's GpuLoan. Each step is on record before anything is done that depends on it."""

from datetime import timedelta
from typing import Any

from sublet import clock
from sublet.api import GpuLoan
from sublet.api.base import Resource
from sublet.api.loan import LoanStatus, Obstacle, Step
from sublet.cluster.pod import Pod
from sublet.cluster.writer import NewEvent, Writer
from sublet.notebooks.model import Notebook
from sublet.notebooks.snapshot import scheduling_fields
from sublet.text import printable


class StatusWriter:
    def __init__(self, writer: Writer, notebook: Notebook) -> None:
        self._writer, self._notebook, self._loan = writer, notebook, notebook.loan

    @property
    def record(self) -> LoanStatus:
        return self._loan.status if self._loan else LoanStatus()

    async def open(self, owner: Resource | None) -> None:
        """The loan belongs to the notebook's owner, and is deleted with it."""
        notebook = self._notebook
        assert notebook.identity
        if self._loan is None:
            references = [owner.reference().dump()] if owner else []
            metadata = {"name": notebook.identity.loan_name, "ownerReferences": references}
            body = {"metadata": metadata, "spec": notebook.identity.spec(notebook.resource).dump()}
            self._loan = await self._writer.create(GpuLoan, notebook.namespace, body)

    async def note(self, **changes: Any) -> None:
        assert self._loan
        self._loan = await self._writer.set_status(self._loan, self.record.but(**changes))

    async def note_obstacle(self, reason: str, message: str) -> None:
        """For a step that is being retried. It does not hide why a restart failed."""
        known, move, message = self.record.obstacle, self.record.move, printable(message)
        if known is None or (not (move and move.failed) and known.message != message):
            await self.note(obstacle=obstacle(reason, message, timedelta(0)))

    async def enter(self, step: Step, pod: Pod | None = None, **changes: Any) -> None:
        """`pod` is given when the step is about another pod than the last one was."""
        if pod and pod.uid != self.record.pod_uid:
            fresh: dict[str, Any] = {
                "pod_name": pod.name,
                "pod_uid": pod.uid,
                "marks": {},
                "last_used": None,
                "obstacle": None,
            }
            changes = fresh | changes
        if quota := self._notebook.quota:
            changes["quota"] = quota.name
        await self.note(step=step, since=clock.now(), **changes)

    async def rest(self, pod: Pod | None = None, **changes: Any) -> None:
        """Ends a move, done or not."""
        granted = changes.get("gpus_granted", self.record.gpus_granted)
        if granted is None:
            changes |= {"borrower": None, "cause": None, "lent_on": None, "last_pod": None}
        elif current := pod or self._notebook.pod:
            changes["last_pod"] = scheduling_fields(current)
        await self.enter("Kept" if granted is None else "Lent", pod, move=None, **changes)

    async def close(self) -> None:
        assert self._loan
        await self._writer.delete(self._loan)

    async def emit_event(self, reason: str, message: str, *, warning: bool = False) -> None:
        """On the owner, because the pod is about to go."""
        assert self._loan
        subject = next(iter(self._loan.metadata.owner_references), self._loan.reference())
        await self._writer.record(self._loan.namespace, subject, NewEvent(reason, message, warning))


def obstacle(reason: str, message: str, retry_after: timedelta) -> Obstacle:
    return Obstacle(reason=reason, message=printable(message), retry_time=clock.now() + retry_after)
