"""The second half of a move: bring up the new pod, also when the move does not go as planned."""

from typing import Any

from sublet import clock
from sublet.api.loan import Move, Step
from sublet.cluster.pod import Pod
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.loan import retries
from sublet.notebooks.loan.save_and_stop import OWNER_TIMEOUT
from sublet.notebooks.loan.status_writer import StatusWriter
from sublet.notebooks.owners import OwnerError
from sublet.notebooks.view import NotebookView
from sublet.planner.model import Resize
from sublet.text import count


class Arrival:
    def __init__(self, deps: Dependencies, view: NotebookView, move: Move) -> None:
        self._view, self._notebook, self._move = view, view.notebook, move
        self._status_writer = StatusWriter(deps.writer, view.notebook)
        self._owner = view.notebook.owner(deps)

    async def stopped(self) -> None:
        """Its pod has gone, and no other is expected."""
        record, move = self._status_writer.record, self._move
        if move.stop or move.interrupted:
            await self._status_writer.enter("Stopped", obstacle=None)
            await self._status_writer.emit_event(
                "Stopped", f"{record.pod_name} is stopped; its variables return when it starts"
            )
        else:
            why = record.obstacle.message if record.obstacle else "its owner made no new pod"
            await self._status_writer.enter("Stopped", **retries.failure(record, why, move))

    async def expect(self, resize: Resize | None) -> None:
        """Leaves Stopped: with room kept and at Sublet's own hand, or else because its user has started it."""
        record, due = self._status_writer.record, clock.now() + OWNER_TIMEOUT
        move = self._move.but(stop=False, from_gpus=0, due=due, failed=False, replaced=0)
        if resize is None:
            pod = self._notebook.pod
            gpus = self._notebook.gpus(pod) if pod else 0
            move = move.but(node=None, to_gpus=gpus, owner_stopped=False)
            changes: dict[str, Any] = {"move": move, "obstacle": None}
            if self._move.stop and record.last_used is None:
                why = "something starts it again after each stop, and nobody uses it; use action: Shrink"
                changes |= retries.failure(record, why, move, pause=False)
            await self._status_writer.enter("Restarting", **changes)
            return
        requirements = resize.requirements
        gpus = requirements.requests[self._notebook.resource]
        move = move.but(
            to_gpus=gpus,
            node=resize.node,
            requests=dict(requirements.requests),
            charge=dict(requirements.quota_usage),
        )
        handled = list(self._view.user_requests.on_owner)
        await self._status_writer.enter(
            "Restarting", move=move, gpus_granted=None, borrower=None, obstacle=None, handled=handled
        )
        await self._status_writer.emit_event(
            "GivingBack", f"{self._notebook.name} starts with {count(gpus, 'GPU')}, which are free again"
        )

    async def start(self) -> None:
        try:
            await self._owner.start()
        except OwnerError as error:
            await self._status_writer.note_obstacle("StartFailed", str(error))

    async def pod_lost(self) -> None:
        """Something else has ended its pod. The save goes to whichever pod comes next, however much later."""
        record, move = self._status_writer.record, self._move
        if record.step != "Restoring" and not (move.state_path or self._may_have_saved(record.step)):
            await self._status_writer.rest()
            return
        move = move.but(node=None, requests={}, charge={}, due=clock.now() + OWNER_TIMEOUT)
        move = move.but(taken_down=True, owner_stopped=False, interrupted=True)
        if record.step == "Restoring":
            await self._status_writer.enter("Restarting", move=move)
        else:
            move = move.but(pod=record.last_pod)
            await self._status_writer.enter("Restarting", **self._unmoved(move, record.gpus_granted, "its pod ended"))

    def _may_have_saved(self, step: Step) -> bool:
        """The operator may have died between the end of the save and its record."""
        return step == "Saving" and not self._move.crashed and self._notebook.policy.state != "Discard"

    async def server_lost(self, pod: Pod) -> None:
        """Its container has restarted, so the save is all that is left of its variables."""
        granted = self._notebook.grant_before_restart(pod)
        await self._status_writer.enter("Restoring", **self._unmoved(self._move, granted, "its server ended"))

    def _unmoved(self, move: Move, granted: int | None, what: str) -> dict[str, Any]:
        """The changes that leave it with the GPUs it had. The save may have caused this, so it counts as a failure."""
        move = move.but(to_gpus=move.from_gpus, stop=False, interrupted=True)
        why = f"{what} while Sublet was saving it; check its memory limit and its events"
        changes = retries.failure(self._status_writer.record, why, move, pause=False)
        no_loan = {"cause": None, "borrower": None, "lent_on": None} if granted is None else {}
        return changes | no_loan | {"gpus_granted": granted, "obstacle": None}

    async def make_do(self, pod: Pod) -> None:
        """Other work took its GPUs while it had no pod. They count as lent, so that its variables need not wait."""
        gpus, cause = self._notebook.policy.min_gpus_per_notebook, self._status_writer.record.cause or "Job"
        move = self._move.but(
            to_gpus=gpus, due=clock.now() + OWNER_TIMEOUT, owner_stopped=self._owner.REPLACES_BY_STOPPING
        )
        await self._status_writer.enter("Restarting", move=move, gpus_granted=gpus, cause=cause)
        await self._status_writer.emit_event(
            "FallingBack", f"trying again with {count(gpus, 'GPU')}: the rest have been taken"
        )
        await self.replace(pod)

    async def replace(self, pod: Pod) -> None:
        """For a new pod that was made with the wrong grant."""
        move = self._status_writer.record.move
        assert move
        await self._status_writer.note(move=move.but(replaced=move.replaced + 1))
        await self._owner.replace(pod)

    async def accept(self, pod: Pod) -> None:
        """Gives up shrinking, and lets a new pod start with the GPUs that it was not meant to have."""
        why, move = self._wrong_size(pod), self._move.but(node=None, charge={})
        await self._status_writer.enter(
            "Restarting", gpus_granted=None, **retries.failure(self._status_writer.record, why, move)
        )
        await self._status_writer.emit_event(retries.REASON, f"{pod.name} keeps its GPUs: {why}", warning=True)

    async def settle(self, pod: Pod) -> None:
        """The pod is running. If it has another size than was intended, the record follows the pod."""
        notebook, record, move = self._notebook, self._status_writer.record, self._move
        gpus, lending = notebook.gpus(pod), move.to_gpus < move.from_gpus
        as_intended = gpus <= move.to_gpus if lending else gpus >= move.to_gpus
        changes: dict[str, Any]
        if move.failed:
            changes = {"obstacle": retries.pause_after_failure(record)}
        elif not as_intended:
            changes = retries.failure(record, self._wrong_size(pod), move)
        else:
            changes = retries.SUCCESS
        lent = notebook.short(pod) and record.gpus_granted is not None and record.cause not in (None, "Cap")
        await self._status_writer.enter(
            "Restoring", pod, gpus_granted=gpus if lent else None, gpus_requested=notebook.requested(pod), **changes
        )

    def _wrong_size(self, pod: Pod) -> str:
        return (
            f"its new pod got {count(self._notebook.gpus(pod), 'GPU')} in place of {self._move.to_gpus}; check that the"
            " API server reaches Sublet's webhook, and that no other webhook sets GPUs"
        )

    async def fall_back(self, pod: Pod | None, why: str) -> None:
        """Starts over with fewer GPUs and on any node, since a notebook with no pod is worse than either."""
        gpus = min(self._move.from_gpus, self._move.to_gpus)
        move = self._move.but(to_gpus=gpus, node=None, charge={}, due=clock.now() + OWNER_TIMEOUT * 2)
        changes = (
            retries.failure(self._status_writer.record, why, move) if gpus < self._move.to_gpus else {"move": move}
        )
        await self._status_writer.enter("Restarting", gpus_granted=gpus, **{"obstacle": None} | changes)
        await self._status_writer.emit_event(
            "FallingBack", f"trying again with {count(gpus, 'GPU')}: {why}", warning=True
        )
        if pod:
            await self.replace(pod)
