"""Recreate a save's sessions in a restarted server, and load their state into the new kernels."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from types import NoneType
from typing import Any

from pydantic import BaseModel, Field

from sublet.jupyter.activity import ServerState
from sublet.jupyter.api import Api, HttpError, KernelRef, connect, one_line, short_list, translate_errors
from sublet.jupyter.channel import KernelFailure, open_channel
from sublet.jupyter.helper_kernel import helper_kernel
from sublet.jupyter.mailbox import leave_notice
from sublet.jupyter.model import Restored, Server
from sublet.jupyter.own_activity import MAX_KERNELS, NOTICE, mark


class _SavedSession(BaseModel):
    path: str
    name: str | None = None
    type: str | None = None


class _SavedKernel(KernelRef):
    stem: str
    sessions: list[_SavedSession]


class _SaveContents(BaseModel):
    kernels: list[_SavedKernel] = Field([], max_length=MAX_KERNELS)
    restored: dict[str, str] | None = None
    """If the save has already been restored, the marks from that restore."""


class _Loaded(BaseModel):
    problems: list[str]
    pid: int
    ran_cells: bool
    repeated: bool
    """Whether an earlier attempt had restored this kernel. If so, the kernel's existence is no sign of the user."""


async def restore(server: Server, path: str, *, notice: str, timeout: float) -> Restored:
    """Restore the save in `path`, and show `notice` to the user on their next cell.

    JupyterError is raised only when another attempt may succeed, and the user's cells then go on waiting for it. The
    save is marked as restored only if everything came back.
    """
    if not path:
        return Restored((), await leave_notice(server, notice) if notice else {})
    with translate_errors():
        async with asyncio.timeout(timeout), connect(server) as api:
            try:
                restored = await _restore_all(api, path, notice)
            except KernelFailure as error:
                restored = Restored(short_list([f"the save cannot be opened ({error})"]), {})
            await _release(api, None, restored.problems)
    return restored


async def abandon_restore(server: Server, problems: Sequence[str]) -> None:
    """Tell a server that no restore is coming, so that it stops holding back the user's cells. Raises JupyterError."""
    async with connect(server) as api:
        await _release(api, None, problems)


async def _release(api: Api, kernel_id: str | None, problems: Sequence[str]) -> None:
    """End the hold on a saved kernel, or on all. If there are `problems`, the waiting cells are cancelled, not run."""
    why = f"Sublet could not restore {'; '.join(short_list(problems))}" if problems else ""
    await api.hold({"kernel_id": kernel_id, "problem": why})


async def _restore_all(api: Api, path: str, notice: str) -> Restored:
    async with helper_kernel(api) as helper:
        contents = await helper.call(_SaveContents, "store.inspect_save", path=path)
        before = await ServerState.read(api)
        if contents.restored is not None:
            ids = [kernel.id for kernel in before.kernels if kernel.id in contents.restored][:MAX_KERNELS]
            return Restored((), {kernel_id: one_line(contents.restored[kernel_id], 80) for kernel_id in ids})

        # Restore the files first, because installed packages must be in place when a kernel starts.
        since = (await api.started()).timestamp()
        try:
            problems = list(short_list(await helper.call(list[str], "file_archive.unpack", folder=path, since=since)))
        except KernelFailure as error:
            problems = [f"the files from outside the volume ({error})"]
        lost_files = list(problems)
        arguments = {"folder": path, "notice": notice, "files": lost_files}

        # Open every session before loading any, so that open tabs find their kernels while the slow part runs.
        started: list[tuple[_SavedKernel, str]] = []
        for saved in contents.kernels:
            taken = {other.id for other in contents.kernels if other is not saved} | {used for _, used in started}
            try:
                started.append((saved, await _start(api, saved, before, taken)))
            except HttpError as error:
                if error.status not in (500, 501):
                    raise
                problems.append(f"{_label(saved)}: its kernel, {saved.name}, does not start")

        marks: dict[str, str] = {}
        loaded: dict[str, _Loaded] = {}
        busy = {kernel.id for kernel in before.kernels if kernel.execution_state == "busy"}
        for saved, kernel_id in sorted(started, key=lambda pair: pair[1] in busy):
            try:
                loaded[saved.stem] = await _load(api, saved, kernel_id, before, arguments, marks)
                failed = loaded[saved.stem].problems
            except KernelFailure as error:
                failed = [f"all variables ({error})"]
            problems += [f"{_label(saved)}: {problem}" for problem in failed]
            await _release(api, saved.id, [*failed, *lost_files])

        # Loading one kernel can get another killed for lack of memory. Jupyter then restarts that one, empty.
        ended = await helper.call(list[int], "processes.ended", pids=[each.pid for each in loaded.values()])
        problems += [
            f"{_label(saved)}: all variables (its kernel ended just after they were loaded)"
            for saved in contents.kernels
            if saved.stem in loaded and loaded[saved.stem].pid in ended
        ]
        if notice and not contents.kernels:
            marks[NOTICE] = one_line(notice, 1000)
        # Keep the save if the user ran a cell before the restore: that kernel's random state was not restored.
        if not problems and not any(each.ran_cells for each in loaded.values()):
            with suppress(KernelFailure):  # The restore has succeeded even if the save's files cannot be removed.
                await helper.call(NoneType, "store.mark_restored", path=path, marks=marks)
        return Restored(short_list(problems), marks)


def _label(saved: _SavedKernel) -> str:
    return one_line(saved.sessions[0].path, 80) if saved.sessions else f"kernel {saved.id}"


async def _start(api: Api, saved: _SavedKernel, before: ServerState, taken: set[str]) -> str:
    """Open a saved kernel's sessions, and return the id of the kernel to load into.

    That is the kernel with the saved id if it runs, else one that the user has opened for the same notebook, else a new
    one.
    """
    running = any(kernel.id == saved.id for kernel in before.kernels)
    kernel = KernelRef(id=saved.id, name=saved.name)
    for session in saved.sessions:
        _, opened = await api.open_session(session.model_dump() | {"kernel": kernel.model_dump()})
        if not running and opened.id not in taken:  # Two saved kernels can have sessions at the same path.
            running, kernel = True, opened
    return kernel.id if running else (await api.start_kernel(saved)).id


async def _load(
    api: Api, saved: _SavedKernel, kernel_id: str, before: ServerState, arguments: dict[str, Any], marks: dict[str, str]
) -> _Loaded:
    if saved.id in await api.hold():
        raise KernelFailure("its user restarted the kernel")
    # A kernel with the saved id was started by `reopen_sessions` or by an earlier attempt, not by the user.
    existing = kernel_id != saved.id and any(kernel.id == kernel_id for kernel in before.kernels)
    seen = await api.kernel(kernel_id)
    async with open_channel(api, kernel_id) as channel:
        if existing:
            await channel.detect_use_since(seen)
        if await channel.language() != "python":
            raise KernelFailure("the notebook now has a kernel that is not Python")
        notebook = saved.sessions[0].path if saved.sessions else saved.id
        loaded = await channel.call(_Loaded, "restorer.restore", stem=saved.stem, notebook=notebook, **arguments)
        if moved := await channel.own_activity():
            used = loaded.ran_cells or (existing and not loaded.repeated)
            marks[kernel_id] = mark(moved, seen.last_activity if used else None)
    return loaded
