"""Stores a notebook's GpuLoan. This is the only code that writes its status."""

from sublet import clock
from sublet.api import GpuLoan
from sublet.api.base import Resource
from sublet.api.loan import LoanStatus
from sublet.cluster.writer import NewEvent, Writer
from sublet.notebooks.loan.state_machine import Event, transition
from sublet.notebooks.model import Notebook


class StatusWriter:
    """Serves one action. It follows that action's own writes, whereas `notebook.record` stays as the cycle saw it."""

    def __init__(self, writer: Writer, notebook: Notebook) -> None:
        self._writer, self._notebook, self._loan = writer, notebook, notebook.loan

    @property
    def record(self) -> LoanStatus:
        return self._loan.status if self._loan else LoanStatus()

    async def create(self, owner: Resource | None) -> None:
        """Creates the GpuLoan unless it exists. It belongs to the notebook's owner, and is deleted with it."""
        notebook = self._notebook
        assert notebook.identity
        if self._loan is None:
            references = [owner.reference().dump()] if owner else []
            metadata = {"name": notebook.identity.loan_name, "ownerReferences": references}
            body = {"metadata": metadata, "spec": notebook.identity.spec(notebook.resource).dump()}
            self._loan = await self._writer.create(GpuLoan, notebook.namespace, body)

    async def report(self, event: Event) -> None:
        """Stores the status that follows from the event. It raises ApiError if the GpuLoan has changed meanwhile."""
        assert self._loan
        status = transition(self._loan.status, event, self._notebook, clock.now())
        if status is not self._loan.status:
            self._loan = await self._writer.set_status(self._loan, status)

    async def delete(self) -> None:
        assert self._loan
        await self._writer.delete(self._loan)

    async def announce(self, reason: str, message: str, *, warning: bool = False) -> None:
        """Records a Kubernetes Event. It goes on the notebook's owner, because the pod is about to be replaced."""
        assert self._loan
        subject = next(iter(self._loan.metadata.owner_references), self._loan.reference())
        await self._writer.record(self._loan.namespace, subject, NewEvent(reason, message, warning))
