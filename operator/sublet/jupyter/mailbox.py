"""Exchange messages with a notebook's user through the `%sublet` magic.

The mailbox is a section of Jupyter's /api/config. Sublet writes its `letter` key, which holds the notebook's status,
and the magic writes its `requests` key. The letter also lists the kernels that still lack the magic, so that this list
need not be stored in a Kubernetes object.
"""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from types import NoneType
from typing import Literal

from pydantic import BaseModel, Field

from sublet import clock
from sublet.jupyter.activity import ServerState
from sublet.jupyter.api import (
    CHANGE_SECONDS,
    READ_SECONDS,
    Api,
    HttpError,
    Kernel,
    KernelId,
    connect,
    one_line,
    translate_errors,
)
from sublet.jupyter.channel import KernelFailure, open_channel
from sublet.jupyter.helper_kernel import helper_kernel
from sublet.jupyter.kernel_payload import version
from sublet.jupyter.model import Exchanged, JupyterError, Marks, Policy, Server
from sublet.jupyter.own_activity import MAILBOX, MAX_KERNELS, NOTICE, last_use, mark, without_closed_kernels
from sublet.jupyter.user_requests import (
    Kind,
    LenientModel,
    RawRequests,
    Receipt,
    Seconds,
    active_requests,
    issue_receipts,
)

# An unchanged letter is rewritten this often, so that `%sublet status` can tell when the operator is gone.
RENEW_SECONDS = 300
_RETRY_SECONDS = 600
_KERNELS_PER_EXCHANGE = 3  # The most kernels that are given the magic in one exchange.
_SECTION = r"^sublet_[0-9a-f]{12}$"


class _Installed(BaseModel):
    section: str = Field(pattern=_SECTION)
    lacking: Literal["none", "running", "all"]


class _Notice(BaseModel):
    text: str
    time: Seconds


class _Letter(BaseModel):
    version: str
    status: str = ""
    max_keep: float = 0
    volumes: list[str] = []
    scratch: list[str] = []
    policy: str = "Preserve"
    """`%sublet check` and `%sublet restore` need these three."""
    written: Seconds = 0
    """When the letter was written. This is by the notebook's clock, because the magic compares it with that clock."""
    receipts: dict[Kind, Receipt] = {}
    notice: _Notice | None = None
    lacking: list[KernelId] | None = Field(None, max_length=MAX_KERNELS)
    """The kernels that started before the startup file existed. None if that file could not be written: then every
    kernel lacks the magic, except those in `visited`.
    """
    visited: list[KernelId] = Field([], max_length=MAX_KERNELS)


class _Mailbox(LenientModel):
    letter: _Letter | None = None
    requests: RawRequests | None = None


async def exchange(
    server: Server,
    marks: Marks,
    *,
    status: str,
    max_keep: timedelta,
    run: str = "",
    volumes: Sequence[str] = (),
    scratch: Sequence[str] = (),
    policy: Policy = "Preserve",
) -> Exchanged:
    """Publish `status`, install the magic where it is missing, and return the user's active requests.

    `run` identifies this run of the server. A claim or lend request from an earlier run was fulfilled by the restart,
    and is not returned. When nothing has changed, this costs one GET. A server that cannot store a mailbox has no
    requests.
    """
    updated = dict(marks)
    news = {
        "status": one_line(status, 1000),
        "max_keep": max_keep.total_seconds(),
        "volumes": list(volumes),
        "scratch": list(scratch),
        "policy": policy,
    }
    with translate_errors():
        async with connect(server) as api:
            receipts = await _exchange(api, updated, news, run)
    return Exchanged(active_requests(receipts, run, max_keep), updated)


async def leave_notice(server: Server, notice: str) -> Marks:
    """Make the next cell in any kernel print `notice`. If the server is not ready, the next exchange delivers it."""
    marks = {NOTICE: one_line(notice, 1000)}
    with suppress(JupyterError), translate_errors():
        async with connect(server) as api:
            await _exchange(api, marks, {"status": "", "max_keep": timedelta(days=1).total_seconds()}, run=None)
    return marks


async def _exchange(
    api: Api, marks: dict[str, str], news: Mapping[str, object], run: str | None
) -> dict[Kind, Receipt]:
    """Read and update the mailbox, and update `marks` in place. With no `run`, new requests wait for a later call."""
    section, now = marks.get(MAILBOX, ""), clock.now().timestamp()
    if section.isdecimal() and now < int(section):
        return {}
    try:
        found = await api.config(_Mailbox, section) if re.fullmatch(_SECTION, section) else _Mailbox()
        letter = found.letter
        if letter is None or letter.version != version():
            section, letter = await _install(api)
            found = await api.config(_Mailbox, section)
        receipts = found.letter.receipts if found.letter else None
        if run is not None or receipts is None:
            receipts = await issue_receipts(api, found.requests or RawRequests(), receipts, run)
        letter = letter.model_copy(update={**news, "receipts": receipts})
        if NOTICE in marks:
            letter.notice = _Notice(text=marks[NOTICE], time=now)
        if letter != found.letter or abs(api.server_time().timestamp() - letter.written) > RENEW_SECONDS:
            await _write_letter(api, section, letter, found)
    except (KernelFailure, HttpError) as error:
        if isinstance(error, HttpError) and error.status not in (403, 404, 405, 500):
            raise
        # If this call fails too, the fault is the server's and not the mailbox's, so its error is raised.
        await api.kernels()
        marks[MAILBOX] = str(int(now) + _RETRY_SECONDS)
        return {}
    marks[MAILBOX] = section
    marks.pop(NOTICE, None)
    if letter.lacking != []:
        # Even after an error, the caller needs the marks of the kernels that were already called.
        with suppress(JupyterError):
            if (after := await _register_in_kernels(api, letter, marks)) != letter:
                await _write_letter(api, section, after, found)
    return letter.receipts


async def _write_letter(api: Api, section: str, letter: _Letter, found: _Mailbox) -> None:
    """Write the letter. A failure is ignored if the mailbox already holds a letter of this version.

    Otherwise a full volume would hide the requests that were just read, and the user's activity from the next probe.
    """
    letter.written = api.server_time().timestamp()
    try:
        await api.set_config(section, {"letter": letter.model_dump(exclude_none=True)})
    except HttpError:
        if found.letter is None or found.letter.version != letter.version:
            raise


async def _install(api: Api) -> tuple[str, _Letter]:
    started = (await api.started()).timestamp()
    async with asyncio.timeout(CHANGE_SECONDS), helper_kernel(api) as helper:
        installed = await helper.call(_Installed, "install_magic.install", server_started=started)
    running = [kernel.id for kernel in (await ServerState.read(api)).kernels][:MAX_KERNELS]
    lacking = {"none": [], "running": running, "all": None}[installed.lacking]
    return installed.section, _Letter(version=version(), lacking=lacking)


async def _register_in_kernels(api: Api, letter: _Letter, marks: dict[str, str]) -> _Letter:
    kernels = (await ServerState.read(api)).kernels[:MAX_KERNELS]
    visited = [kernel.id for kernel in kernels if kernel.id in letter.visited]
    due = [k for k in kernels if k.id not in visited and (letter.lacking is None or k.id in letter.lacking)]
    for kernel in [kernel for kernel in due if kernel.execution_state in ("idle", "starting")][:_KERNELS_PER_EXCHANGE]:
        if await _register_magic(api, kernel, marks):
            visited.append(kernel.id)
        for gone in marks.keys() - without_closed_kernels(marks, kernels).keys():
            del marks[gone]
    if letter.lacking is None:
        return letter.model_copy(update={"visited": visited})
    return letter.model_copy(update={"lacking": [kernel.id for kernel in due if kernel.id not in visited]})


async def _register_magic(api: Api, kernel: Kernel, marks: dict[str, str]) -> bool:
    """Register the magic in a running kernel. Return False if the user is using the kernel, so that it is retried."""
    if (await api.kernel(kernel.id)).execution_state == "busy":
        return False
    async with open_channel(api, kernel.id) as channel:
        with suppress(TimeoutError):
            async with asyncio.timeout(2 * READ_SECONDS):
                await channel.detect_use_since(kernel)
                if channel.used_by_others:
                    return False
                with suppress(KernelFailure):
                    if await channel.language() == "python":
                        await channel.call(NoneType, "magic.register")
                if moved := await channel.own_activity():
                    marks[kernel.id] = mark(moved, last_use(kernel, marks))
                return True
        return not channel.used_by_others  # A kernel that hangs is not tried again.
