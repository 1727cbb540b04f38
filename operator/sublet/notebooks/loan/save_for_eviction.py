"""The actions of the first half of a move that an eviction causes: save what can be saved, and let the pod go.

The pod is evicted whatever happens here. So the move is called off only if the eviction is abandoned, and a notebook
that is used after its save is saved again. Once the pod has gone, `start_and_restore.py` takes over as in any move.
"""

import secrets
from contextlib import suppress

from sublet import clock, jupyter
from sublet.api.reasons import Reason, counted_reason
from sublet.cluster.pod import Pod
from sublet.notebooks.activity.endpoint import persistent_paths, scratch_paths
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.eligibility.eviction import Eviction
from sublet.notebooks.loan import state_machine as events
from sublet.notebooks.loan.save_and_stop import seal_seconds
from sublet.notebooks.loan.status_writer import StatusWriter
from sublet.notebooks.status import metrics
from sublet.notebooks.view import NotebookView

# A save that runs out of time keeps what it has. That would replace a complete earlier save, so a repeated save is
# given this much longer than its pod has left.
_OVERTIME_SECONDS = 120
_MIN_SAVE_SECONDS = 10


class SaveForEviction:
    """Each public method is one action on the pod that is to be evicted."""

    def __init__(self, deps: Dependencies, view: NotebookView, pod: Pod, eviction: Eviction) -> None:
        self._view, self._pod, self._eviction = view, pod, eviction
        self._loan, self._owner = StatusWriter(deps.writer, view.notebook), view.notebook.owner(deps)

    async def begin(self) -> None:
        await self._loan.create(await self._owner.fetch())
        await self._loan.report(events.EvictionBegan(self._pod, self._view.activity, secrets.token_hex(6)))
        message = f"{self._pod.name} is being evicted; Sublet saves its variables, until {self._due} at the latest"
        await self._loan.announce(Reason.EVICTING, message)

    async def save(self) -> None:
        record = self._loan.record
        assert record.save
        seconds = max((self._eviction.due - clock.now()).total_seconds(), _MIN_SAVE_SECONDS)
        try:
            server = await self._owner.server(self._pod)
            # This save would leave out a busy kernel, which the earlier one may hold.
            if record.save.path and (await jupyter.read_activity(server)).busy:
                await self._loan.report(events.SaveMissed(record.marks))
                return
            saved = await jupyter.save(
                server,
                save_id=record.save.id,
                volumes=persistent_paths(self._pod),
                scratch=scratch_paths(self._pod),
                policy="BestEffort",
                marks=record.marks,
                timeout=seconds + (_OVERTIME_SECONDS if record.save.path else 0),
                force=True,
            )
        except jupyter.NotSaved as refusal:
            if refusal.reason == Reason.IN_USE:
                await self._loan.report(events.SaveMissed(refusal.marks))
            else:
                await self._failed(refusal.reason, refusal.message, refusal.marks)
        except jupyter.JupyterError as error:
            await self._failed(Reason.UNREACHABLE, str(error), {})
        else:
            await self._loan.report(events.SaveFinished(saved.path, saved.skipped, saved.marks))

    async def interrupt_cells(self) -> None:
        await self._loan.report(events.InterruptingCells())
        with suppress(jupyter.JupyterError):  # The cells then run until the pod ends.
            await jupyter.interrupt_cells(await self._owner.server(self._pod))
            message = f"{self._pod.name} is evicted at {self._due}; Sublet has interrupted its cells, to save it first"
            await self._loan.announce(Reason.EVICTING, message, warning=True)

    async def release(self) -> None:
        """Seals the kernels and lets the eviction through, or turns back to save what the user has done since."""
        record, until = self._loan.record, self._eviction.expected_until
        assert record.move
        if record.move.saving_given_up:
            await self._loan.report(events.PodReleased(until, record.marks))
            return
        try:
            server = await self._owner.server(self._pod)
            sealed = await jupyter.seal(server, record.marks, seconds=seal_seconds(self._pod))
            if not sealed.unused:
                await jupyter.unseal(server)
        except jupyter.JupyterError as error:
            await self._failed(Reason.UNREACHABLE, str(error), {})
            return
        marks = sealed.marks
        await self._loan.report(events.PodReleased(until, marks) if sealed.unused else events.SaveOutdated(marks))

    async def unseal(self) -> None:
        """Gives the notebook back to its user, because the eviction has not come. The save is kept in case it does."""
        await self._loan.report(events.ReleaseExpired())
        with suppress(jupyter.JupyterError):  # The seal also expires by itself.
            await jupyter.unseal(await self._owner.server(self._pod))

    @property
    def _due(self) -> str:
        return f"{self._eviction.due:%H:%M:%S} UTC"

    async def _failed(self, reason: Reason, message: str, marks: jupyter.Marks) -> None:
        await self._loan.report(events.SaveMissed(marks, message))
        move, save = self._loan.record.move, self._loan.record.save
        if move and save and move.saving_given_up:
            metrics.FAILED_SAVES.labels(counted_reason(reason)).inc()
            kept = "an earlier save" if save.path else "no save"
            await self._loan.announce(reason, f"{self._pod.name} is evicted with {kept}: {message}", warning=True)
