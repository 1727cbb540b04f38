"""The actions of the first half of a move: save the notebook's state, check once more, and end its pod."""

import secrets
from contextlib import suppress
from datetime import timedelta

from sublet import clock, jupyter
from sublet.api.loan import Move, Obstacle
from sublet.api.reasons import Reason, counted_reason
from sublet.cluster.client import ApiError
from sublet.cluster.pod import Pod
from sublet.notebooks.activity.endpoint import crashing, persistent_paths, scratch_paths
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.eligibility.restart_checks import refusal_for
from sublet.notebooks.loan import state_machine as events
from sublet.notebooks.loan.preflight import Preflight
from sublet.notebooks.loan.status_writer import StatusWriter
from sublet.notebooks.owners import OwnerError, WouldNotReturn
from sublet.notebooks.status import metrics
from sublet.notebooks.view import NotebookView
from sublet.planner.model import Resize
from sublet.text import count

SAVE_SECONDS = 600
_SEAL_SECONDS = 45  # This is how long an owner or an evicting client gets to begin the pod's deletion.
_MAX_SEALED_GRACE_SECONDS = 300
_RETRY_SOON = timedelta(seconds=15)
_WHY = {
    "Idle": "it is idle, and its quota has reclaim: WhenIdle",
    "Asked": "its user asked to lend",
    "Cap": "it is idle, and over its quota's cap",
}


class SaveAndStop:
    """Each public method is one action on the notebook's old pod."""

    def __init__(self, deps: Dependencies, preflight: Preflight, view: NotebookView, pod: Pod) -> None:
        self._deps, self._view, self._notebook, self._pod = deps, view, view.notebook, pod
        self._loan = StatusWriter(deps.writer, view.notebook)
        self._preflight, self._owner = preflight, (view.notebook.group or view.notebook).owner(deps)

    async def begin(self, resize: Resize) -> None:
        pod, activity, assessment = self._pod, self._view.activity, self._view.assessment
        assert activity
        gpus = resize.requirements.requests.get(self._notebook.resource, 0)
        obstacle = await self._check_next_pod(gpus, None, stop=not resize.requirements.requests)
        await self._loan.create(await self._owner.fetch())
        if obstacle:
            await self._loan.report(events.MoveRefused(pod, activity, obstacle))
            await self._announce_if_new(obstacle)
            return
        save_id = secrets.token_hex(6)
        await self._loan.report(events.MoveBegan(pod, activity, resize, assessment.lends, assessment.forced, save_id))

    async def replace_replica(self, resize: Resize) -> None:
        """Gives one of a Deployment's several replicas the rest of its GPUs. It was never used, so nothing is saved."""
        group = self._notebook.group
        assert group
        if group.loan and not await self._check_next_pod(self._notebook.entitled(self._pod), resize.node, stop=False):
            await StatusWriter(self._deps.writer, group).report(events.ReplacingReplica())
            await self._owner.replace(self._pod)

    async def replace_missed_pod(self) -> None:
        """Replaces a lender's new pod that the webhook missed, and that would wait for the GPUs that are lent."""
        await self._loan.report(events.ReplacingMissedPod())
        await self._owner.replace(self._pod)

    async def save(self) -> None:
        record = self._loan.record
        assert record.move
        assert record.save
        if record.move.crashed:
            await self._loan.report(events.SaveFinished(None, (), record.marks))
            return
        try:
            server = await self._owner.server(self._pod)
            # The last probe is some seconds old, and once the save has begun, its own activity would hide newer use.
            activity = await jupyter.read_activity(server, record.marks)
            if not record.move.forced and activity.used_since(record.marks):
                await self._loan.report(events.UsedBeforeSave())
                return
            saved = await jupyter.save(
                server,
                save_id=record.save.id,
                volumes=persistent_paths(self._pod),
                scratch=scratch_paths(self._pod),
                policy=self._notebook.policy.state,
                marks=record.marks,
                timeout=SAVE_SECONDS,
                force=record.move.forced,
            )
        except jupyter.NotSaved as refusal:
            # Running work can end at any time, so it is tried again sooner. Any other cause needs the user to cure it,
            # and using the notebook ends the pause.
            pause = self._notebook.idle_after * (1 if refusal.reason == Reason.IN_USE else 4)
            await self._save_failed(_obstacle(refusal.reason, refusal.message, pause), refusal.marks)
        except jupyter.JupyterError as error:
            await self._save_failed(_obstacle(Reason.UNREACHABLE, str(error)), {})
        else:
            await self._loan.report(events.SaveFinished(saved.path, saved.skipped, saved.marks))

    async def commit(self, resize: Resize) -> None:
        view, move = self._view, self._loan.record.move
        assert move
        if move.stop == bool(resize.requirements.requests):
            await self.call_off("its quota's action changed")
            return
        await self._loan.report(events.Committed(self._pod, resize, view.assessment.lends, view.user_requests.on_owner))

    async def end_pod(self) -> None:
        """Seals the kernels, checks one last time, and ends the pod.

        This is apart from `commit` so that the check is repeated after an operator restart, and before each retry.
        """
        move = self._loan.record.move
        assert move
        if move.due and clock.now() > move.due:
            await self._time_out(move)
            return
        # Once Sublet has stopped the owner, the owner itself would fail the check.
        if not move.owner_stopped and (obstacle := await self._check_next_pod(move.to_gpus, move.node, stop=move.stop)):
            await self.call_off(obstacle.message, obstacle)
            return
        unused = await self._seal(move)
        if not move.taken_down and not unused:
            why = "it was used during the save" if unused is False else "it stopped answering after the save"
            await self.call_off(why, _obstacle(Reason.IN_USE if unused is False else Reason.UNREACHABLE, why))
            return
        if unused is False:
            return  # This is a retry, and the notebook has been used since. The move times out unless the pod ends.
        if not move.taken_down:
            stops = move.stop or self._owner.REPLACES_BY_STOPPING
            settings = await self._owner.settings(self._pod, self._notebook.resource)
            await self._loan.report(events.EndingPod(self._pod, stops, settings))
        self._deps.client.fence()  # Requests to a JupyterHub bypass the client's own check that it still leads.
        try:
            await (self._owner.stop if move.stop else self._owner.replace)(self._pod)
        except (OwnerError, ApiError) as error:
            await self._loan.report(events.AttemptFailed(Reason.STOP_FAILED, f"its pod has not stopped: {error}"))
        if not move.taken_down:
            await self._announce_restart(move)

    async def call_off(self, why: str, obstacle: Obstacle | None = None, *, failed: bool = False) -> None:
        """Ends the move, lifts its seal and deletes its save, but only if the server that was saved still answers."""
        pod, move, save = self._pod, self._loan.record.move, self._loan.record.save
        assert move
        assert save
        if move.owner_stopped:
            await self._owner.start()
        failure = why if failed else None
        if save.path and not await self._notebook.still_serves(self._deps, pod, save.server_started):
            await self._loan.report(events.CallOffPostponed(pod, obstacle, failure))
            return
        await self._loan.report(events.CalledOff(pod, obstacle, failure))
        if save.path is not None:
            with suppress(jupyter.JupyterError):  # The seal also expires by itself.
                await jupyter.unseal(await self._owner.server(pod))
        await self._loan.announce(Reason.CALLED_OFF, f"{pod.name} is not restarted: {why}")
        if save.path and not move.taken_down:
            with suppress(jupyter.JupyterError):  # A save that is left behind wastes only disk space.
                marks = await jupyter.discard(await self._owner.server(pod), save.path, self._loan.record.marks)
                await self._loan.report(events.SaveDiscarded(marks))

    async def _time_out(self, move: Move) -> None:
        if move.taken_down:
            obstacle = self._loan.record.obstacle
            why = obstacle.message if obstacle else "its owner did not stop its pod; see the owner's events"
            await self.call_off(why, failed=True)
        else:  # The operator was down, and the room that was reserved for the next pod may have gone.
            await self.call_off("the restart was held up for too long")

    async def _check_next_pod(self, gpus: int, node: str | None, *, stop: bool) -> Obstacle | None:
        """Returns why the notebook would not come back with this many GPUs, as things are at this moment."""
        notebook = self._notebook
        try:
            if gpus >= notebook.gpus(self._pod) and not stop:
                await self._preflight.returning(notebook, gpus, node)
            else:
                await self._preflight.lending(notebook, gpus, stop=stop)
        except WouldNotReturn as error:
            return _obstacle(error.reason, str(error))
        except ApiError as error:
            if error.from_webhook_outage:
                # This voids the namespace's checks. The waiting job would otherwise try its notebooks one by one.
                self._preflight.outages[notebook.namespace] += 1
            elif notebook.record.step == "Restarting":  # The save is done, so the action is worth trying again.
                raise
            refusal = refusal_for(error)
            return _obstacle(refusal.reason, refusal.message)
        return None

    async def _seal(self, move: Move) -> bool | None:
        """Returns whether the notebook is unused since the save, and so is sealed. None if it does not answer."""
        if move.crashed:
            return crashing(self._pod)
        try:
            server = await self._owner.server(self._pod)
            sealed = await jupyter.seal(server, self._loan.record.marks, seconds=seal_seconds(self._pod))
        except jupyter.JupyterError:
            return None
        await self._loan.report(events.SealAttempted(sealed.marks))
        return sealed.unused

    async def _save_failed(self, obstacle: Obstacle, marks: jupyter.Marks) -> None:
        metrics.FAILED_SAVES.labels(counted_reason(obstacle.reason)).inc()
        await self._loan.report(events.SaveFailed(obstacle, marks))
        await self._announce_if_new(obstacle)

    async def _announce_restart(self, move: Move) -> None:
        cause, borrower, name = self._loan.record.cause, self._loan.record.borrower, self._pod.name
        change = f"{name} stops" if move.stop else f"{name} restarts with {count(move.to_gpus, 'GPU')}"
        if move.to_gpus > move.from_gpus:
            await self._loan.announce(Reason.GIVING_BACK, f"{change}, which are free again")
            return
        if move.to_gpus == move.from_gpus:
            message = f"{name} moves to {move.node}, because nothing else needs its GPU node"
            await self._loan.announce(Reason.LEAVING_NODE, message)
            return
        kind = borrower.kind if borrower else "job"
        who = f"{kind} {borrower.name}" if borrower and borrower.name else f"another namespace's {kind}"
        why = _WHY.get(cause or "", f"{'its GPUs are' if move.forced else 'it is'} idle, and {who} is waiting")
        metrics.LOANS.labels(cause).inc()
        await self._loan.announce(Reason.LENDING, f"{change}: {why}")

    async def _announce_if_new(self, obstacle: Obstacle) -> None:
        before = self._notebook.record.obstacle
        if before is None or before.reason != obstacle.reason:
            message = f"{self._pod.name} is not restarted: {obstacle.message}"
            await self._loan.announce(obstacle.reason, message, warning=obstacle.reason != Reason.IN_USE)


def seal_seconds(pod: Pod) -> float:
    """How long a seal lasts if nothing lifts it. A preStop hook can keep Jupyter running for the whole grace period."""
    return _SEAL_SECONDS + min(pod.spec.termination_grace_period_seconds, _MAX_SEALED_GRACE_SECONDS)


def _obstacle(reason: Reason, message: str, pause: timedelta = _RETRY_SOON) -> Obstacle:
    return Obstacle.until(clock.now() + max(pause, _RETRY_SOON), reason, message)
