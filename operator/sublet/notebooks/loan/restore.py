"""The last step of a move: restore the notebook's state in its new server, and tell its user what happened."""

from sublet import jupyter
from sublet.api.loan import Move
from sublet.cluster.pod import Pod
from sublet.notebooks.activity.endpoint import persistent_paths, running_since
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.loan import retries
from sublet.notebooks.loan.status_writer import StatusWriter
from sublet.notebooks.model import Notebook
from sublet.text import count, printable, some

RESTORE_SECONDS = 900
_WHY = {
    "Job": "This notebook was idle while other work waited for GPUs",
    "Idle": "This notebook was idle",
    "Asked": "You offered this notebook's GPUs",
    "Cap": "This notebook was idle and over its quota's cap",
}


class Restoration:
    def __init__(self, deps: Dependencies, notebook: Notebook, move: Move) -> None:
        self._deps, self._notebook, self._move = deps, notebook, move
        self._status_writer, self._owner = StatusWriter(deps.writer, notebook), notebook.owner(deps)

    async def restore(self, pod: Pod) -> None:
        status_writer, move, started = self._status_writer, self._move, running_since(pod)
        if move.crashed:
            await self._finish(pod, [], {})
            return
        if move.state_path and (started != move.server_started or not move.restores):
            if move.restores >= retries.MAX_RESTORES:
                await self._finish(pod, [f"all variables (its server ended during {move.restores} attempts)"], {})
                return
            await status_writer.note(move=move.but(server_started=started, restores=move.restores + 1))
        try:
            server = await self._owner.server(pod)
            unrecorded = move.interrupted and not move.state_path
            if unrecorded and (path := await jupyter.find_save(server, save_id=move.id, volumes=persistent_paths(pod))):
                await status_writer.note(move=move.but(state_path=path))
                return
            notice = self._notice(pod)
            restored = await jupyter.restore(server, move.state_path or "", notice=notice, timeout=RESTORE_SECONDS)
        except jupyter.JupyterError as error:
            await status_writer.note_obstacle("Unreachable", str(error))
            return
        if restored.problems and not await self._notebook.still_serves(self._deps, pod, started):
            await status_writer.note_obstacle("Unreachable", "its server ended during the restore")
            return
        await self._finish(pod, [printable(problem, 300) for problem in restored.problems], dict(restored.marks))

    async def _finish(self, pod: Pod, problems: list[str], marks: dict[str, str]) -> None:
        status_writer, record, path = self._status_writer, self._status_writer.record, self._move.state_path
        await status_writer.rest(pod, marks=marks, problems=problems, obstacle=retries.pause_after_failure(record))
        message = f"{pod.name} has {count(self._notebook.gpus(pod), 'GPU')}"
        if problems:
            message += f"; the save is kept in {path}, because some of it was not restored: {some(problems, 5)}"
            await status_writer.emit_event("NotRestored", message, warning=True)
        else:
            skipped = f", except {some(self._move.skipped, 5)}" if self._move.skipped else ""
            await status_writer.emit_event(
                self._outcome(pod), f"{message} and its variables{skipped}" if path else message
            )

    def _outcome(self, pod: Pod) -> str:
        gpus, before = self._notebook.gpus(pod), self._move.from_gpus
        if gpus < before or self._notebook.record.gpus_granted is not None:
            return "Lent"
        return "GivenBack" if gpus > before else "Restored"

    def _notice(self, pod: Pod) -> str:
        notebook, record = self._notebook, self._status_writer.record
        has = count(notebook.gpus(pod), "GPU")
        state = "restored its variables" if self._move.state_path else "had no variables to restore"
        if not self._move.state_path and (self._move.skipped or notebook.policy.state == "Discard"):
            state = f"could not keep {some(self._move.skipped, 5)}" if self._move.skipped else "discarded its variables"
        if self._move.interrupted and self._move.to_gpus == self._move.from_gpus:
            saved = "Sublet has restored the variables that it had just saved."
            return f"This notebook was restarted, and has {has}. {saved}" if self._move.state_path else ""
        if not notebook.short(pod) and notebook.gpus(pod) >= self._move.from_gpus:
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
