"""The second half of a move: bring up the new pod, and restore the notebook's state in it."""

from datetime import timedelta

from sublet import clock, jupyter
from sublet.api.loan import Move
from sublet.cluster.pod import Pod
from sublet.notebooks.case import Case
from sublet.notebooks.context import Context
from sublet.notebooks.departure import OWNER_PATIENCE
from sublet.notebooks.journal import Journal, obstacle
from sublet.notebooks.owners import OwnerError
from sublet.planner.model import Resize
from sublet.text import count, printable, some

RESTORE_SECONDS = 900
_RETRY_GIVE_BACK = timedelta(minutes=2)
_WHY = {
    "Job": "This notebook was idle while other work waited for GPUs",
    "Idle": "This notebook was idle",
    "Asked": "You offered this notebook's GPUs",
    "Cap": "This notebook was idle and over its quota's cap",
}


class Arrival:
    def __init__(self, context: Context, case: Case, move: Move) -> None:
        self._case, self._notebook, self._move = case, case.notebook, move
        self._journal = Journal(context.writer, case.notebook)
        self._owner = case.notebook.owner(context)

    async def stopped(self) -> None:
        """Its pod has gone, and no other is expected."""
        record, move = self._journal.record, self._move
        if move.stop:
            await self._journal.enter("Stopped", obstacle=None)
            await self._journal.tell("Stopped", f"{record.pod_name} is stopped; its variables return when it starts")
        else:
            why = record.obstacle.message if record.obstacle else "its owner made no new pod"
            await self._journal.enter("Stopped", obstacle=obstacle("CouldNotStart", why, _RETRY_GIVE_BACK))

    async def expect(self, resize: Resize | None) -> None:
        """Leaves Stopped: with room kept and at Sublet's own hand, or else because its user has started it."""
        move = self._move.but(stop=False, from_gpus=0, due=clock.now() + OWNER_PATIENCE)
        if resize is None:
            pod = self._notebook.pod
            gpus = self._notebook.gpus(pod) if pod else 0
            await self._journal.enter(
                "Restarting", move=move.but(node=None, to_gpus=gpus, owner_stopped=False), obstacle=None
            )
            return
        shape = resize.shape
        gpus = shape.requests[self._notebook.resource]
        move = move.but(to_gpus=gpus, node=resize.node, requests=dict(shape.requests), charge=dict(shape.charge))
        handled = list(self._case.wishes.on_owner)
        await self._journal.enter(
            "Restarting", move=move, gpus_granted=None, borrower=None, obstacle=None, handled=handled
        )
        await self._journal.tell(
            "GivingBack", f"{self._notebook.name} starts with {count(gpus, 'GPU')}, which are free again"
        )

    async def start(self) -> None:
        try:
            await self._owner.start()
        except OwnerError as error:
            await self._journal.note_obstacle("StartFailed", str(error))

    async def replace(self, pod: Pod) -> None:
        """For a new pod that was made with the wrong grant."""
        await self._owner.replace(pod)

    async def settle(self, pod: Pod) -> None:
        """The pod is running. If the webhook missed it, the record follows the pod."""
        notebook, record = self._notebook, self._journal.record
        lent = notebook.short(pod) and record.gpus_granted is not None and record.cause not in (None, "Cap")
        kept = record.obstacle if record.obstacle and record.obstacle.reason == "CouldNotStart" else None
        granted = notebook.gpus(pod) if lent else None
        await self._journal.enter(
            "Restoring", pod, gpus_granted=granted, gpus_requested=notebook.requested(pod), obstacle=kept
        )

    async def fall_back(self, pod: Pod | None, why: str) -> None:
        """Starts over with fewer GPUs and on any node, since a notebook with no pod is worse than either."""
        move = self._move
        gpus = min(move.from_gpus, move.to_gpus)
        hindrance = obstacle("CouldNotStart", why, _RETRY_GIVE_BACK) if gpus < move.to_gpus else None
        move = move.but(to_gpus=gpus, node=None, charge={}, due=clock.now() + OWNER_PATIENCE * 2)
        await self._journal.enter("Restarting", move=move, gpus_granted=gpus, obstacle=hindrance)
        await self._journal.tell("FallingBack", f"trying again with {count(gpus, 'GPU')}: {why}", warning=True)
        if pod:
            await self.replace(pod)

    async def restore(self, pod: Pod) -> None:
        journal, record, path = self._journal, self._journal.record, self._move.state_path or ""
        problems, marks = [], {}
        if not self._move.crashed:
            try:
                server = await self._owner.server(pod)
                restored = await jupyter.restore(server, path, notice=self._notice(pod), timeout=RESTORE_SECONDS)
            except jupyter.JupyterError as error:
                await journal.note_obstacle("Unreachable", str(error))
                return
            problems, marks = [printable(problem, 300) for problem in restored.problems], dict(restored.marks)
        kept = record.obstacle if record.obstacle and record.obstacle.reason == "CouldNotStart" else None
        await journal.rest(pod, marks=marks, problems=problems, obstacle=kept)
        message = f"{pod.name} has {count(self._notebook.gpus(pod), 'GPU')}"
        if problems:
            message += f"; the save is kept in {path}, because some of it was not restored: {some(problems, 5)}"
            await journal.tell("NotRestored", message, warning=True)
        else:
            skipped = f", except {some(self._move.skipped, 5)}" if self._move.skipped else ""
            outcome = (
                "Lent" if self._move.to_gpus < self._move.from_gpus or record.gpus_granted is not None else "GivenBack"
            )
            await journal.tell(outcome, f"{message} and its variables{skipped}" if path else message)

    def _notice(self, pod: Pod) -> str:
        notebook, record = self._notebook, self._journal.record
        has = count(notebook.gpus(pod), "GPU")
        state = "restored its variables" if self._move.state_path else "had no variables to restore"
        if not self._move.state_path and (self._move.skipped or notebook.policy.state == "Discard"):
            state = f"could not keep {some(self._move.skipped, 5)}" if self._move.skipped else "discarded its variables"
        if not notebook.short(pod) and self._move.to_gpus >= self._move.from_gpus:
            return f"Sublet restarted this notebook with its {has} and {state}."
        happened = f"{_WHY[record.cause or 'Cap']}, so Sublet restarted it with {has} and {state}."
        if not notebook.short(pod):
            return happened
        policy = notebook.policy
        when = (
            "when they are free and it is quiet, or "
            if policy.give_back == "WhenFree" and policy.reclaim != "WhenIdle"
            else ""
        )
        lent = count(notebook.entitled(pod) - notebook.gpus(pod), "GPU")
        return f"{happened} It has lent {lent}, which come back {when}when you run: %sublet claim"
