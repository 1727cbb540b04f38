"""Check that a notebook is not in use, and save its kernels to its volume."""

import asyncio
import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from types import NoneType
from typing import Any

from pydantic import BaseModel, Field

from sublet.api.reasons import Reason
from sublet.jupyter.activity import ServerState, terminal_digest
from sublet.jupyter.api import (
    CHANGE_SECONDS,
    Api,
    Kernel,
    Session,
    connect,
    one_line,
    says_disk_full,
    short_list,
    translate_errors,
)
from sublet.jupyter.channel import Channel, KernelFailure, open_channel
from sublet.jupyter.helper_kernel import NoPython, helper_kernel
from sublet.jupyter.model import JupyterError, Marks, NotSaved, Policy, Saved, Server
from sublet.jupyter.own_activity import (
    AFTER_SAVE,
    EDITED,
    MAX_KERNELS,
    RUNNING_TERMINALS,
    last_use,
    mark,
    without_closed_kernels,
    without_save_marks,
)
from sublet.jupyter.process_probe import Edit, Work

# Code in a kernel is not trusted, so any other reason that it gives counts as SaveFailed.
_SAVE_REASONS = {
    *(Reason.IN_USE, Reason.NO_VOLUME, Reason.NO_SPACE, Reason.NO_MEMORY, Reason.TIMEOUT),
    *(Reason.UNSAVABLE_VARIABLE, Reason.UNCHECKED_SAVE, Reason.UNSUPPORTED_KERNEL),
}


class _Outcome(BaseModel):
    """The result of one step in a kernel. If the step refused or failed, `reason` and `cause` say why."""

    reason: str = ""
    cause: str = ""
    path: str = Field("", max_length=1024)
    skipped: list[str] = []
    files: list[str] = []
    """The files in caches that the kernel's variables point at."""


class _Packed(BaseModel):
    packed: bool = False
    lost: str = ""


async def save(
    server: Server,
    *,
    save_id: str,
    volumes: Sequence[str],
    policy: Policy,
    marks: Marks,
    timeout: float,
    force: bool = False,
    roots: Sequence[str] | None = None,
    scratch: Sequence[str] = (),
    spare: bool = False,
) -> Saved:
    """Save the server's kernels, and its files outside `volumes`, to one of those volumes.

    Raise JupyterError if the server cannot be read at all, and NotSaved, with marks, for any later failure. Cleaning up
    after a time-out can take up to 15 seconds more.

    With `force`, work that is already running does not stop the save. It is left out, and named in `Saved.skipped`.
    `roots` are the folders to search for files outside the volumes. By default they are all of the container's file
    systems that a restart erases. `scratch` folders are searched as well. A `spare` save is made as a check, and no
    restart follows it.
    """
    deadline = asyncio.get_running_loop().time() + timeout
    async with connect(server) as api:
        with translate_errors():
            async with asyncio.timeout_at(deadline):
                before = await ServerState.read(api)
        attempt = _Save(api, before, policy, marks, deadline, force, spare)
        try:
            async with asyncio.timeout_at(deadline):
                search = {"roots": None if roots is None else list(roots), "scratch": list(scratch)}
                return await attempt.run(_folder_name(save_id), list(volumes), search)
        except TimeoutError:
            raise attempt.not_saved(Reason.TIMEOUT, "saving took too long") from None
        except NoPython as error:
            raise attempt.not_saved(Reason.NO_PYTHON_KERNEL, str(error)) from None
        except JupyterError as error:
            if says_disk_full(str(error)):
                raise attempt.not_saved(Reason.NO_SPACE, "its volume is full") from None
            if isinstance(error, KernelFailure):
                raise attempt.not_saved(Reason.SAVE_FAILED, f"saving failed ({error})") from None
            raise attempt.not_saved(Reason.UNREACHABLE, str(error)) from None


async def find_save(server: Server, *, save_id: str, volumes: Sequence[str]) -> str:
    """Return the path of a save that an earlier run of the server finished and that is not yet restored, or ""."""
    with translate_errors():
        async with asyncio.timeout(CHANGE_SECONDS), connect(server) as api, helper_kernel(api) as helper:
            search = {"volumes": list(volumes), "name": _folder_name(save_id)}
            started = (await api.started()).isoformat()
            return (await helper.call(_Outcome, "store.find_earlier", server_started=started, **search)).path


async def discard(server: Server, path: str, marks: Marks) -> Marks:
    """Remove the save of a loan that was cancelled. This works while the user's kernels are busy.

    If the server has restarted since the save, the save is the only copy of its state, and is kept.
    """
    if path:
        with translate_errors():
            async with asyncio.timeout(CHANGE_SECONDS), connect(server) as api, helper_kernel(api) as helper:
                started = (await api.started()).isoformat()
                await helper.call(NoneType, "store.discard", path=path, server_started=started)
    return without_save_marks(marks)


def _folder_name(save_id: str) -> str:
    if re.fullmatch(r"[\w-]{1,128}", save_id, re.ASCII):
        return save_id
    return hashlib.sha256(save_id.encode()).hexdigest()[:32]


class _Save:
    def __init__(
        self, api: Api, before: ServerState, policy: Policy, marks: Marks, deadline: float, force: bool, spare: bool
    ) -> None:
        self._api = api
        self._before = before
        self._policy = policy
        self._force = force
        self._spare = spare
        # Kernels get an earlier deadline, which leaves time for them to reply and for the save to be committed.
        self._kernel_deadline = deadline - min(15.0, (deadline - asyncio.get_running_loop().time()) / 4)
        self._marks = without_closed_kernels(without_save_marks(marks), before.kernels)
        self._saved: list[dict[str, Any]] = []
        self._lost: list[str] = []  # Whole kernels, files and running work that the save leaves out.
        self._skipped: list[str] = []  # Single variables that the save leaves out.
        self._referenced: list[str] = []

    def not_saved(self, reason: Reason, cause: str) -> NotSaved:
        return NotSaved(reason, f"{one_line(cause, 500)}; {reason.cure}", dict(self._marks))

    async def run(self, name: str, volumes: list[str], search: dict[str, Any]) -> Saved:
        if self._before.busy and (not self._force or self._policy == "Preserve"):
            raise self.not_saved(Reason.IN_USE, f"it {self._before.busy}")
        if len(self._before.kernels) > MAX_KERNELS:
            raise self.not_saved(Reason.TOO_MANY_KERNELS, f"it has more than {MAX_KERNELS} kernels")
        edits = await self._before.edits(self._api)
        async with helper_kernel(self._api) as helper:
            work = await helper.call(Work, "processes.find_work")
            running = self._skip_running_work(work) if self._force else await self._check_unused(helper, work)
            fingerprint = self._before.fingerprint(self._marks | running, edits)
            if self._policy == "Discard":
                done = _Outcome(skipped=self._lost)
            else:
                done = await self._save_all(helper, name, volumes, search)
        after = {} if self._spare else running | {AFTER_SAVE: fingerprint}
        return Saved(done.path, short_list(done.skipped), self._marks | after)

    async def _check_unused(self, helper: Channel, work: Work) -> dict[str, str]:
        if work.kind:
            raise self.not_saved(Reason.IN_USE, f"it {work.detail}")
        if known := self._marks.get(EDITED):
            self._marks[EDITED] = (await helper.call(Edit, "documents.last_edit")).mark
            if self._marks[EDITED] != known:
                raise self.not_saved(Reason.IN_USE, "its user is editing a document")
        return {}

    def _skip_running_work(self, work: Work) -> dict[str, str]:
        """Record the running work that the restart will end. Return the mark for terminals that may keep printing."""
        for kernel in self._before.kernels:
            if kernel.execution_state == "busy":
                self._lost.append(f"{self._label(kernel)}: all variables (it was running a cell)")
        if work.kind:
            self._lost.append(f"work in progress (the notebook {work.detail})")
        # Both this list and `work.terminals` are oldest first. Only their order relates the two.
        terminals = self._before.terminals
        flags = work.terminals if len(work.terminals) == len(terminals) else [any(work.terminals)] * len(terminals)
        digests = [terminal_digest(terminal) for terminal, runs in zip(terminals, flags, strict=True) if runs]
        return {RUNNING_TERMINALS: " ".join(digests[:MAX_KERNELS])} if digests else {}

    def _sessions(self, kernel: Kernel) -> list[Session]:
        return [session for session in self._before.sessions if session.kernel and session.kernel.id == kernel.id]

    def _label(self, kernel: Kernel) -> str:
        sessions = self._sessions(kernel)
        return one_line(sessions[0].path, 80) if sessions else f"kernel {kernel.id}"

    async def _save_all(self, helper: Channel, name: str, volumes: list[str], search: dict[str, Any]) -> _Outcome:
        since = await self._api.started()
        started = since.isoformat()
        earlier = await helper.call(_Outcome, "store.find_earlier", volumes=volumes, name=name, server_started=started)
        kernels = [kernel for kernel in self._before.kernels if kernel.execution_state not in ("dead", "busy")]
        if earlier.path and not kernels:
            return _Outcome(path=earlier.path, skipped=self._lost + earlier.skipped)
        if earlier.path:
            name = _folder_name(f"{name} {started}")
            self._lost.append(f"the state from before an earlier restart (it stays in {earlier.path})")
        folder = await helper.call(_Outcome, "store.prepare", volumes=volumes, name=name)
        try:
            for kernel in kernels:
                await self._save_kernel(kernel, folder)
            packed = await self._save_files(helper, folder, volumes=volumes, since=since.timestamp(), **search)
            skipped = list(short_list(self._lost + self._skipped))
            if not self._saved and not packed:
                await _remove_partial(helper, folder)
                return _Outcome(skipped=skipped)
            manifest = {"server_started": started, "kernels": self._saved, "skipped": skipped, "lost": self._lost}
            committed = await helper.call(
                _Outcome, "store.commit", folder=folder.path, manifest=manifest, spare=self._spare
            )
        except (NotSaved, JupyterError):
            with suppress(JupyterError):
                await _remove_partial(helper, folder)
            raise
        return _Outcome(path=committed.path, skipped=skipped)

    async def _save_files(self, helper: Channel, folder: _Outcome, **search: object) -> bool:
        strict = self._policy == "Preserve"
        try:
            files = await helper.call(
                _Packed, "file_archive.pack", folder=folder.path, strict=strict, referenced=self._referenced, **search
            )
        except KernelFailure as error:
            if strict:
                raise
            files = _Packed(lost=f"all ({error})")
        if files.lost and strict and folder.reason == Reason.NO_SPACE:
            raise self.not_saved(Reason.NO_SPACE, folder.cause)
        if files.lost and strict:
            raise self.not_saved(Reason.FILES_OUTSIDE_VOLUME, f"it would lose files outside its volume: {files.lost}")
        if files.lost:
            self._lost.append(f"files outside the volume: {one_line(files.lost, 500)}")
        return files.packed

    async def _save_kernel(self, kernel: Kernel, folder: _Outcome) -> None:
        sessions, label = self._sessions(kernel), self._label(kernel)
        stem = str(len(self._saved))
        outcome = await self._run_saver(kernel, folder, stem)
        if outcome.reason == Reason.IN_USE or (outcome.reason and self._policy == "Preserve"):
            reason = Reason(outcome.reason) if outcome.reason in _SAVE_REASONS else Reason.SAVE_FAILED
            raise self.not_saved(reason, outcome.cause if folder.reason else f"{label}: {outcome.cause}")
        if outcome.reason:
            self._lost.append(f"{label}: all variables ({one_line(outcome.cause)})")
        elif folder.path:
            self._referenced += outcome.files
            self._skipped += [f"{label}: {item}" for item in outcome.skipped]
            saved_sessions = [session.model_dump(include={"id", "path", "name", "type"}) for session in sessions]
            self._saved.append({"stem": stem, "id": kernel.id, "name": kernel.name, "sessions": saved_sessions})

    async def _run_saver(self, kernel: Kernel, folder: _Outcome, stem: str) -> _Outcome:
        if (await self._api.kernel(kernel.id)).execution_state == "busy":
            raise self.not_saved(Reason.IN_USE, "it is running a cell")
        async with open_channel(self._api, kernel.id) as channel:
            await channel.detect_use_since(kernel)
            if channel.used_by_others:
                raise self.not_saved(Reason.IN_USE, "its user is running something")
            try:
                if await channel.language() != "python":
                    outcome = _Outcome(
                        reason=Reason.UNSUPPORTED_KERNEL, cause=f"its kernel, {kernel.name}, is not Python"
                    )
                elif folder.path:
                    seconds = self._kernel_deadline - asyncio.get_running_loop().time()
                    strict = self._policy == "Preserve"
                    outcome = await channel.call(
                        _Outcome, "saver.save", folder=folder.path, stem=stem, strict=strict, seconds=seconds
                    )
                else:  # There is nowhere to save to, which matters only if the kernel has variables.
                    outcome = folder if await channel.call(int, "user_state.count_variables") else _Outcome()
            except KernelFailure as error:
                outcome = _Outcome(reason=Reason.SAVE_FAILED, cause=f"saving failed ({error})")
            if outcome.reason != Reason.IN_USE and (moved := await channel.own_activity()):
                self._marks[kernel.id] = mark(moved, last_use(kernel, self._marks))
        return outcome


async def _remove_partial(helper: Channel, folder: _Outcome) -> None:
    if folder.path:
        await helper.call(NoneType, "store.remove", path=folder.path)
