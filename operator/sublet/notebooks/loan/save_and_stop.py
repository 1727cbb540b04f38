"""The first half of a move: save the notebook's state, check once more, and end its pod."""

import secrets
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from sublet import clock, jupyter
from sublet.api.loan import Borrower, Move, Obstacle
from sublet.cluster.client import ApiError
from sublet.cluster.pod import Pod
from sublet.notebooks.activity.endpoint import crashing, persistent_paths, running_since
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.eligibility.restart_checks import refusal_for
from sublet.notebooks.loan import retries
from sublet.notebooks.loan.preflight import Preflight
from sublet.notebooks.loan.status_writer import StatusWriter, obstacle
from sublet.notebooks.owners import OwnerError, WouldNotReturn
from sublet.notebooks.snapshot import scheduling_fields
from sublet.notebooks.status import metrics
from sublet.notebooks.view import NotebookView
from sublet.planner.model import Resize
from sublet.text import count, printable

SAVE_SECONDS = 600
# An owner that has made no replacement this long after the old pod's end has been scaled down, or is being refused.
OWNER_TIMEOUT = timedelta(seconds=45)
_SOON = timedelta(seconds=15)
_WHY = {
    "Idle": "it is idle, and its quota has reclaim: WhenIdle",
    "Asked": "its user asked to lend",
    "Cap": "it is idle, and over its quota's cap",
}


class Departure:
    def __init__(self, deps: Dependencies, preflight: Preflight, view: NotebookView, pod: Pod) -> None:
        self._deps, self._view, self._notebook, self._pod = deps, view, view.notebook, pod
        self._status_writer = StatusWriter(deps.writer, view.notebook)
        self._preflight, self._owner = preflight, (view.notebook.group or view.notebook).owner(deps)

    async def begin(self, resize: Resize) -> None:
        notebook, pod, status_writer, activity = self._notebook, self._pod, self._status_writer, self._view.evidence
        assert activity
        gpus = resize.requirements.requests.get(notebook.resource, 0)
        hindrance = await self._hindrance(gpus, None, stop=not resize.requirements.requests)
        await status_writer.open(await self._owner.fetch())
        facts: dict[str, Any] = {
            "gpus_requested": notebook.requested(pod),
            "last_used": activity.last_used,
            "marks": dict(activity.marks),
        }
        if hindrance:
            await status_writer.rest(pod, obstacle=hindrance, **facts)
            await self._tell_once(hindrance)
            return
        move = Move(
            id=secrets.token_hex(6),
            from_gpus=notebook.gpus(pod),
            to_gpus=gpus,
            forced=self._view.assessment.forced and gpus < notebook.gpus(pod),
            crashed=crashing(pod),
            server_started=running_since(pod),
        )
        await status_writer.enter("Saving", pod, **self._aimed(move, resize), **facts)

    async def renew_replica(self, resize: Resize) -> None:
        """Gives one of a Deployment's several replicas the rest of its GPUs. It was never used, so nothing is saved."""
        group = self._notebook.group
        assert group
        if group.loan and not await self._hindrance(self._notebook.entitled(self._pod), resize.node, stop=False):
            why = "its Deployment's new pods keep starting with fewer GPUs than there is room for"
            await StatusWriter(self._deps.writer, group).enter(
                "Kept", **retries.failure(group.record, why, pause=False)
            )
            await self._owner.replace(self._pod)

    async def renew_missed_pod(self) -> None:
        """For a lender's new pod that asks for the GPUs that are lent, and would wait for them."""
        why = "its new pod asked for the GPUs that are lent; check that the API server reaches Sublet's webhook"
        await self._status_writer.note(**retries.failure(self._status_writer.record, why, pause=False))
        await self._owner.replace(self._pod)

    async def save(self) -> None:
        status_writer, move = self._status_writer, self._status_writer.record.move
        assert move
        if move.crashed:
            await status_writer.enter("Saved", obstacle=None)
            return
        try:
            server = await self._owner.server(self._pod)
            # The evidence that started this is some seconds old, and the saver's own activity would hide newer use.
            reported = await jupyter.read_activity(server, status_writer.record.marks)
            if not move.forced and reported.used_since(status_writer.record.marks):
                await status_writer.rest(last_used=clock.now())
                return
            saved = await jupyter.save(
                server,
                save_id=move.id,
                volumes=persistent_paths(self._pod),
                policy=self._notebook.policy.state,
                marks=status_writer.record.marks,
                timeout=SAVE_SECONDS,
                force=move.forced,
            )
        except jupyter.NotSaved as refusal:
            # Work can end at any time. Anything else needs the user, whose return also brings a new attempt.
            pause = self._notebook.idle_after * (1 if refusal.reason == "InUse" else 4)
            await self._give_up(obstacle(refusal.reason, refusal.message, max(pause, _SOON)), refusal.marks)
        except jupyter.JupyterError as error:
            await self._give_up(obstacle("Unreachable", str(error), _SOON), {})
        else:
            move = move.but(state_path=saved.path, skipped=[printable(item, 200) for item in saved.skipped])
            await status_writer.enter("Saved", move=move, marks=dict(saved.marks), obstacle=None)

    async def commit(self, resize: Resize) -> None:
        """From here the webhook gives the notebook's next pod the new grant."""
        notebook, record = self._notebook, self._status_writer.record
        assert record.move
        aim = self._aimed(record.move.but(due=self._due(), pod=scheduling_fields(self._pod)), resize)
        if aim["move"].stop != record.move.stop:
            await self.call_off("its quota's action changed")
            return
        gpus = aim["move"].to_gpus
        granted = gpus if gpus < notebook.requested(self._pod) else None
        await self._status_writer.enter(
            "Restarting", gpus_granted=granted, handled=list(self._view.user_requests.on_owner), **aim
        )

    async def take_down(self) -> None:
        """A step of its own, so that the last check also comes after an operator restart, and before each retry."""
        status_writer, move = self._status_writer, self._status_writer.record.move
        assert move
        if move.due and clock.now() > move.due:
            await self._time_out(move)
            return
        # Once Sublet has stopped the owner, the owner itself would fail the check.
        if not move.owner_stopped and (hindrance := await self._hindrance(move.to_gpus, move.node, stop=move.stop)):
            await self.call_off(hindrance.message, obstacle=hindrance)
            return
        untouched = await self._untouched(move)
        if not move.taken_down and not untouched:
            why = "it was used during the save" if untouched is False else "it stopped answering after the save"
            await self.call_off(why, obstacle=obstacle("InUse" if untouched is False else "Unreachable", why, _SOON))
        elif untouched is not False:
            if not move.taken_down:
                stopping = move.stop or self._owner.REPLACES_BY_STOPPING
                await status_writer.note(move=move.but(taken_down=True, owner_stopped=stopping, due=self._due()))
            self._deps.client.fence()  # a JupyterHub is asked directly
            try:
                await (self._owner.stop if move.stop else self._owner.replace)(self._pod)
            except (OwnerError, ApiError) as error:
                await status_writer.note_obstacle("StopFailed", f"its pod has not stopped: {error}")
            if not move.taken_down:
                await self._announce(move)

    async def _time_out(self, move: Move) -> None:
        record = self._status_writer.record
        if move.taken_down:
            why = (
                record.obstacle.message if record.obstacle else "its owner did not stop its pod; see the owner's events"
            )
            await self.call_off(why, **retries.failure(record, why))
        else:  # the operator was down, and the room that was kept for the next pod may have gone
            await self.call_off("the restart was held up for too long")

    async def call_off(self, why: str, **changes: Any) -> None:
        """The save is given up only if the server that it came from is still there. If not, the move waits in Saved."""
        notebook, pod, status_writer = self._notebook, self._pod, self._status_writer
        move = status_writer.record.move
        assert move
        if move.owner_stopped:
            await self._owner.start()
        changes = {"obstacle": None, "gpus_granted": notebook.grant_before_restart(pod)} | changes
        if move.state_path and not await notebook.still_serves(self._deps, pod, move.server_started):
            await status_writer.enter(
                "Saved", move=move.but(taken_down=False, owner_stopped=False, due=None), **changes
            )
            return
        await status_writer.rest(**changes)
        await status_writer.emit_event("CalledOff", f"{pod.name} is not restarted: {why}")
        if move.state_path and not move.taken_down:
            with suppress(jupyter.JupyterError):  # a leftover save wastes only disk space
                marks = await jupyter.discard(
                    await self._owner.server(pod), move.state_path, status_writer.record.marks
                )
                await status_writer.note(marks=dict(marks))

    async def _hindrance(self, gpus: int, node: str | None, *, stop: bool) -> Obstacle | None:
        """Why the notebook would not come back with this many GPUs, as things stand at this moment."""
        notebook = self._notebook
        try:
            if gpus > notebook.gpus(self._pod):
                await self._preflight.returning(notebook, gpus, node)
            else:
                await self._preflight.lending(notebook, gpus, stop=stop)
        except WouldNotReturn as error:
            return obstacle(error.reason, str(error), _SOON)
        except ApiError as error:
            if error.from_webhook_outage:  # or the waiting job would try this namespace's notebooks one by one
                self._preflight.outages[notebook.namespace] += 1
            elif notebook.record.step == "Restarting":  # the save is done, so the step is worth trying again
                raise
            refusal = refusal_for(error)
            return obstacle(refusal.reason, refusal.message, _SOON)
        return None

    def _due(self) -> datetime:
        return clock.now() + timedelta(seconds=self._pod.spec.termination_grace_period_seconds) + OWNER_TIMEOUT

    async def _untouched(self, move: Move) -> bool | None:
        """None if the server does not answer."""
        if move.crashed:
            return crashing(self._pod)
        try:
            return await jupyter.unchanged(await self._owner.server(self._pod), self._status_writer.record.marks)
        except jupyter.JupyterError:
            return None

    def _aimed(self, move: Move, resize: Resize) -> dict[str, Any]:
        notebook, requirements, job = self._notebook, resize.requirements, resize.borrower
        move = move.but(
            to_gpus=requirements.requests.get(notebook.resource, 0),
            stop=not requirements.requests,
            node=resize.node,
            requests=dict(requirements.requests),
            charge=dict(requirements.quota_usage),
        )
        if move.to_gpus > move.from_gpus:
            return {"move": move, "borrower": None}
        lends = self._view.assessment.lends
        name = job.name if job and job.namespace == notebook.namespace else None
        cause = lends if job or lends != "Job" else "Cap"
        borrower = Borrower.of("" if job.notebook else job.key, name) if job else None
        return {"move": move, "borrower": borrower, "cause": cause, "lent_on": self._pod.spec.node_name}

    async def _announce(self, move: Move) -> None:
        record, name = self._status_writer.record, self._pod.name
        change = f"{name} stops" if move.stop else f"{name} restarts with {count(move.to_gpus, 'GPU')}"
        if move.to_gpus > move.from_gpus:
            await self._status_writer.emit_event("GivingBack", f"{change}, which are free again")
            return
        kind = "notebook" if record.borrower and not record.borrower.uid else "job"
        job = (
            f"{kind} {record.borrower.name}"
            if record.borrower and record.borrower.name
            else f"another namespace's {kind}"
        )
        why = _WHY.get(record.cause or "", f"{'its GPUs are' if move.forced else 'it is'} idle, and {job} is waiting")
        metrics.LOANS.labels(record.cause).inc()
        await self._status_writer.emit_event("Lending", f"{change}: {why}")

    async def _give_up(self, hindrance: Obstacle, marks: jupyter.Marks) -> None:
        metrics.FAILED_SAVES.labels(metrics.known_cause(hindrance.reason)).inc()
        await self._status_writer.rest(obstacle=hindrance, marks=dict(marks or self._status_writer.record.marks))
        await self._tell_once(hindrance)

    async def _tell_once(self, hindrance: Obstacle) -> None:
        before = self._notebook.record.obstacle
        if before is None or before.reason != hindrance.reason:
            message = f"{self._pod.name} is not restarted: {hindrance.message}"
            await self._status_writer.emit_event(hindrance.reason, message, warning=hindrance.reason != "InUse")
