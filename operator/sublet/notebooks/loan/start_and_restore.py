"""The actions of the second half of a move: bring up the new pod, restore the state in it, and tell its user."""

from sublet import jupyter
from sublet.api.loan import Move, Save
from sublet.api.reasons import Reason
from sublet.cluster.pod import Pod
from sublet.notebooks.activity.endpoint import persistent_paths, running_since
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.loan import state_machine as events
from sublet.notebooks.loan.status_writer import StatusWriter
from sublet.notebooks.owners import OwnerError
from sublet.notebooks.view import NotebookView
from sublet.planner.model import Resize
from sublet.text import count, printable, some

RESTORE_SECONDS = 900
# Loading a save can itself kill the server, by filling its memory, so the attempts are limited.
_MAX_RESTORES = 5
_WHY = {
    "Job": "This notebook was idle while other work waited for GPUs",
    "Idle": "This notebook was idle",
    "Asked": "You offered this notebook's GPUs",
    "Cap": "This notebook was idle and over its quota's cap",
}


class StartAndRestore:
    """Each public method is one action on a notebook whose old pod or server has gone."""

    def __init__(self, deps: Dependencies, view: NotebookView, move: Move, save: Save) -> None:
        self._deps, self._view, self._notebook, self._move, self._save = deps, view, view.notebook, move, save
        self._loan, self._owner = StatusWriter(deps.writer, view.notebook), view.notebook.owner(deps)

    async def mark_stopped(self) -> None:
        await self._loan.report(events.NoPodExpected())
        if self._move.stop or self._move.interrupted:
            name = self._loan.record.pod_name
            await self._loan.announce("Stopped", f"{name} is stopped; its variables return when it starts")

    async def give_back(self, resize: Resize) -> None:
        """Reserves a stopped notebook's GPUs. The next action starts its owner."""
        await self._loan.report(events.StartingOwner(resize, self._view.user_requests.on_owner))
        await self._loan.announce(
            Reason.GIVING_BACK, f"{self._notebook.name} starts with {self._aim}, which are free again"
        )

    async def start_owner(self) -> None:
        try:
            await self._owner.start()
        except OwnerError as error:
            await self._loan.report(events.AttemptFailed(Reason.START_FAILED, str(error)))

    async def replace(self, pod: Pod) -> None:
        """Deletes a new pod that was made with the wrong grant."""
        await self._loan.report(events.ReplacingNewPod())
        await self._owner.replace(pod)

    async def retry_with_minimum(self, pod: Pod) -> None:
        await self._loan.report(events.GpusTaken(self._owner.REPLACES_BY_STOPPING))
        await self._loan.announce(Reason.FALLING_BACK, f"trying again with {self._aim}: the rest have been taken")
        await self.replace(pod)

    async def fall_back(self, pod: Pod | None, why: str) -> None:
        """Starts over with fewer GPUs and on any node, because that is better than a notebook with no pod."""
        await self._loan.report(events.FellBack(why))
        await self._loan.announce(Reason.FALLING_BACK, f"trying again with {self._aim}: {why}", warning=True)
        if pod:
            await self.replace(pod)

    async def abandon_shrink(self, pod: Pod) -> None:
        await self._loan.report(events.ShrinkAbandoned(pod))
        message = f"{pod.name} keeps its GPUs: {self._loan.record.last_failure}"
        await self._loan.announce(Reason.RESTARTS_FAILED, message, warning=True)

    async def restore(self, pod: Pod) -> None:
        save, started = self._save, running_since(pod)
        if self._move.crashed:
            await self._finish(pod, [], {})
            return
        given_up = [f"all variables (its server ended during {_MAX_RESTORES} attempts)"]
        if save.path and (started != save.server_started or not save.restores):
            if save.restores > _MAX_RESTORES:  # The server has ended again, although the restore was abandoned.
                await self._finish(pod, given_up, {})
                return
            await self._loan.report(events.RestoreBegan(started))
        try:
            server = await self._owner.server(pod)
            if (self._loan.record.save or save).restores > _MAX_RESTORES:
                await jupyter.abandon_restore(server, given_up)
                await self._finish(pod, given_up, {})
                return
            unrecorded = self._move.interrupted and save.path is None
            if unrecorded and (path := await jupyter.find_save(server, save_id=save.id, volumes=persistent_paths(pod))):
                await self._loan.report(events.SaveFound(path))
                return
            restored = await jupyter.restore(server, save.path or "", notice=self._notice(pod), timeout=RESTORE_SECONDS)
        except jupyter.JupyterError as error:
            await self._loan.report(events.AttemptFailed(Reason.UNREACHABLE, str(error)))
            return
        if restored.problems and not await self._notebook.still_serves(self._deps, pod, started):
            await self._loan.report(events.AttemptFailed(Reason.UNREACHABLE, "its server ended during the restore"))
            return
        await self._finish(pod, [printable(problem, 300) for problem in restored.problems], restored.marks)

    @property
    def _aim(self) -> str:
        """The GPUs that the next pod is to have after this action's events, in words."""
        assert self._loan.record.move
        return count(self._loan.record.move.to_gpus, "GPU")

    async def _finish(self, pod: Pod, problems: list[str], marks: jupyter.Marks) -> None:
        await self._loan.report(events.RestoreFinished(pod, problems, marks))
        save, message = self._save, f"{pod.name} has {count(self._notebook.gpus(pod), 'GPU')}"
        if problems:
            message += f"; the save is kept in {save.path}, because some of it was not restored: {some(problems, 5)}"
            await self._loan.announce(Reason.NOT_RESTORED, message, warning=True)
            return
        if save.path:
            message += " and its variables" + (f", except {some(save.skipped, 5)}" if save.skipped else "")
        await self._loan.announce(self._outcome(pod), message)

    def _outcome(self, pod: Pod) -> Reason:
        gpus, before = self._notebook.gpus(pod), self._move.from_gpus
        if self._move.evicted and self._notebook.record.gpus_granted is None:
            return Reason.RESTORED
        if gpus < before or self._notebook.record.gpus_granted is not None:
            return Reason.LENT
        return Reason.GIVEN_BACK if gpus > before else Reason.RESTORED

    def _notice(self, pod: Pod) -> str:
        """Returns what the user's first cell after the restart prints."""
        notebook, policy, move, save = self._notebook, self._notebook.policy, self._move, self._save
        has = count(notebook.gpus(pod), "GPU")
        state = "restored its variables" if save.path else "had no variables to restore"
        if not save.path and (save.skipped or policy.state == "Discard"):
            state = f"could not keep {some(save.skipped, 5)}" if save.skipped else "discarded its variables"
        if move.evicted:
            happened = f"This notebook was evicted from its node, and now has {has}. {self._kept_from_eviction(state)}"
        elif move.interrupted and move.to_gpus == move.from_gpus:
            saved = "Sublet has restored the variables that it had just saved."
            return f"This notebook was restarted, and has {has}. {saved}" if save.path else ""
        elif not notebook.short(pod) and notebook.gpus(pod) >= move.from_gpus:
            return f"Sublet restarted this notebook with its {has} and {state}."
        else:
            happened = f"{_WHY[notebook.record.cause or 'Cap']}, so Sublet restarted it with {has} and {state}."
        if not notebook.short(pod):
            return happened
        by_itself = policy.give_back == "WhenFree" and policy.reclaim != "WhenIdle"
        when = "when they are free and it is quiet, or " if by_itself else ""
        lent = count(notebook.entitled(pod) - notebook.gpus(pod), "GPU")
        return f"{happened} It has lent {lent}, which come back {when}when you run: %sublet claim"

    def _kept_from_eviction(self, state: str) -> str:
        move, save = self._move, self._save
        if save.path is None and not save.skipped:
            return "Its pod ended before Sublet could save its variables."
        interrupted = " It interrupted a running cell in order to save them." if move.cells_interrupted else ""
        if not save.path:
            return f"Sublet {state}."
        when = f" as they were at {save.time:%Y-%m-%d %H:%M:%S} UTC" if save.time else ""
        sealed = move.evictable_until is not None and not move.saving_given_up
        return f"Sublet {state}{when}.{interrupted}" + ("" if sealed else " What any later cell did is lost.")
