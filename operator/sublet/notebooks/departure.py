"""The first half of a move: save the notebook's state, check once more, and end its pod."""

import secrets
from contextlib import suppress
from datetime import timedelta
from typing import Any

from sublet import clock, jupyter
from sublet.api.loan import Borrower, Move, Obstacle
from sublet.cluster.client import ApiError
from sublet.cluster.pod import Pod
from sublet.notebooks import metrics, webhook
from sublet.notebooks.access import crashing, persistent_paths
from sublet.notebooks.case import Case
from sublet.notebooks.context import Context
from sublet.notebooks.journal import Journal, obstacle
from sublet.notebooks.offers import sketch
from sublet.notebooks.owners import OwnerError, WouldNotReturn
from sublet.planner.model import Resize
from sublet.text import count, printable

SAVE_SECONDS = 600
# An owner that has made no replacement this long after the old pod's end has been scaled down, or is being refused.
OWNER_PATIENCE = timedelta(seconds=45)
_SOON = timedelta(seconds=15)
_WHY = {
    "Idle": "it is idle, and its quota has reclaim: WhenIdle",
    "Asked": "its user asked to lend",
    "Cap": "it is idle, and over its quota's cap",
}


class Departure:
    def __init__(self, context: Context, case: Case, pod: Pod) -> None:
        self._context, self._case, self._notebook, self._pod = context, case, case.notebook, pod
        self._journal = Journal(context.writer, case.notebook)
        self._owner = case.notebook.owner(context)

    async def begin(self, resize: Resize) -> None:
        notebook, pod, journal, evidence = self._notebook, self._pod, self._journal, self._case.evidence
        assert evidence
        owner, hindrance = None, None
        try:
            owner = await self._owner.fetch()
            self._owner.confirm(owner, stop=not resize.shape.requests)
        except (WouldNotReturn, ApiError) as error:
            hindrance = obstacle("WouldNotReturn", f"its pod might not come back: {error}", _SOON)
        if not (hindrance or self._context.releasing or await webhook.reaches(self._context.client, pod.namespace)):
            message = "the API server does not call Sublet's webhook for this namespace; check its Service and firewall"
            hindrance = obstacle("WebhookUnreachable", message, _SOON)
        await journal.open(owner)
        facts: dict[str, Any] = {
            "gpus_requested": notebook.requested(pod),
            "last_used": evidence.last_used,
            "marks": dict(evidence.marks),
        }
        if hindrance:
            await journal.rest(pod, obstacle=hindrance, **facts)
            await self._tell_once(hindrance)
            return
        move = Move(id=secrets.token_hex(6), from_gpus=notebook.gpus(pod), to_gpus=0)
        move = move.but(
            forced=self._case.standing.forced and resize.shape.requests.get(notebook.resource, 0) < move.from_gpus
        )
        await journal.enter("Saving", pod, **self._aimed(move.but(crashed=crashing(pod)), resize), **facts)

    async def save(self) -> None:
        journal, move = self._journal, self._journal.record.move
        assert move
        if move.crashed:
            await journal.enter("Saved", obstacle=None)
            return
        try:
            server = await self._owner.server(self._pod)
            # The evidence that started this is some seconds old, and the saver's own activity would hide newer use.
            activity = await jupyter.read_activity(server, journal.record.marks)
            if not move.forced and activity.used_since(journal.record.marks):
                await journal.rest(last_used=clock.now())
                return
            saved = await jupyter.save(
                server,
                save_id=move.id,
                volumes=persistent_paths(self._pod),
                policy=self._notebook.policy.state,
                marks=journal.record.marks,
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
            await journal.enter("Saved", move=move, marks=dict(saved.marks), obstacle=None)

    async def commit(self, resize: Resize) -> None:
        """From here the webhook gives the notebook's next pod the new grant."""
        notebook, record = self._notebook, self._journal.record
        assert record.move
        due = clock.now() + timedelta(seconds=self._pod.spec.termination_grace_period_seconds) + OWNER_PATIENCE
        aim = self._aimed(record.move.but(due=due, pod=sketch(self._pod)), resize)
        if aim["move"].stop != record.move.stop:
            await self.call_off("its quota's action changed")
            return
        gpus = aim["move"].to_gpus
        granted = gpus if gpus < notebook.requested(self._pod) else None
        await self._journal.enter("Restarting", gpus_granted=granted, handled=list(self._case.wishes.on_owner), **aim)

    async def take_down(self) -> None:
        """A step of its own, so that the last check also comes after an operator restart, and before each retry."""
        journal, move = self._journal, self._journal.record.move
        assert move
        untouched = await self._untouched(move)
        overdue = move.due is not None and clock.now() > move.due
        if not move.taken_down and not untouched:
            await self.call_off("it was used during the save", obstacle("InUse", "it was used during the save", _SOON))
        elif untouched is False and overdue:
            await self.call_off("its pod did not stop, and is in use again", obstacle("InUse", "it is in use", _SOON))
        elif untouched is not False:
            if not move.taken_down:
                stopping = move.stop or self._owner.REPLACES_BY_STOPPING
                await journal.note(move=move.but(taken_down=True, owner_stopped=stopping))
            self._context.client.fence()  # a JupyterHub is asked directly
            try:
                await (self._owner.stop if move.stop else self._owner.replace)(self._pod)
            except OwnerError as error:
                await journal.note_obstacle("StopFailed", f"its pod has not stopped: {error}")
            if not move.taken_down:
                await self._announce(move)

    async def call_off(self, why: str, hindrance: Obstacle | None = None) -> None:
        notebook, pod, record = self._notebook, self._pod, self._journal.record
        if record.move and record.move.owner_stopped:
            await self._owner.start()
        granted = record.gpus_granted
        if record.step == "Restarting":  # the grant was already the next pod's
            granted = notebook.gpus(pod) if notebook.short(pod) and record.cause not in (None, "Cap") else None
        await self._journal.rest(gpus_granted=granted, obstacle=hindrance)
        await self._journal.tell("CalledOff", f"{pod.name} is not restarted: {why}")
        if record.move and record.move.state_path and not record.move.taken_down:
            with suppress(jupyter.JupyterError):  # a leftover save wastes only disk space
                marks = await jupyter.discard(await self._owner.server(pod), record.move.state_path, record.marks)
                await self._journal.note(marks=dict(marks))

    async def _untouched(self, move: Move) -> bool | None:
        """None if the server does not answer."""
        if move.crashed:
            return crashing(self._pod)
        try:
            return await jupyter.unchanged(await self._owner.server(self._pod), self._journal.record.marks)
        except jupyter.JupyterError:
            return None

    def _aimed(self, move: Move, resize: Resize) -> dict[str, Any]:
        notebook, shape, job = self._notebook, resize.shape, resize.borrower
        move = move.but(
            to_gpus=shape.requests.get(notebook.resource, 0),
            stop=not shape.requests,
            node=resize.node,
            requests=dict(shape.requests),
            charge=dict(shape.charge),
        )
        if move.to_gpus > move.from_gpus:
            return {"move": move, "borrower": None}
        lends = self._case.standing.lends
        name = job.name if job and job.namespace == notebook.namespace else None
        cause = lends if job or lends != "Job" else "Cap"
        borrower = Borrower.holding("" if job.notebook else job.key, name) if job else None
        return {"move": move, "borrower": borrower, "cause": cause, "lent_on": self._pod.spec.node_name}

    async def _announce(self, move: Move) -> None:
        record, name = self._journal.record, self._pod.name
        change = f"{name} stops" if move.stop else f"{name} restarts with {count(move.to_gpus, 'GPU')}"
        if move.to_gpus > move.from_gpus:
            await self._journal.tell("GivingBack", f"{change}, which are free again")
            return
        kind = "notebook" if record.borrower and not record.borrower.uid else "job"
        job = (
            f"{kind} {record.borrower.name}"
            if record.borrower and record.borrower.name
            else f"another namespace's {kind}"
        )
        why = _WHY.get(record.cause or "", f"{'its GPUs are' if move.forced else 'it is'} idle, and {job} is waiting")
        metrics.LOANS.labels(record.cause).inc()
        await self._journal.tell("Lending", f"{change}: {why}")

    async def _give_up(self, hindrance: Obstacle, marks: jupyter.Marks) -> None:
        metrics.FAILED_SAVES.labels(metrics.known_cause(hindrance.reason)).inc()
        await self._journal.rest(obstacle=hindrance, marks=dict(marks or self._journal.record.marks))
        await self._tell_once(hindrance)

    async def _tell_once(self, hindrance: Obstacle) -> None:
        before = self._notebook.record.obstacle
        if before is None or before.reason != hindrance.reason:
            message = f"{self._pod.name} is not restarted: {hindrance.message}"
            await self._journal.tell(hindrance.reason, message, warning=hindrance.reason != "InUse")
