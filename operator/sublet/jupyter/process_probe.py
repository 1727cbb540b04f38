"""Probe from inside a server for what its API does not report: processes, edits with no kernel, and its clock."""

import asyncio
import time
from datetime import datetime, timedelta
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from sublet.jupyter.activity import ServerState
from sublet.jupyter.api import CHANGE_SECONDS, Instant, connect, translate_errors
from sublet.jupyter.helper_kernel import helper_kernel
from sublet.jupyter.model import Inside, Marks, Server
from sublet.jupyter.own_activity import EDITED

_DESCRIPTIONS = {
    "terminal": "has a command running in a terminal",
    "kernel": "has a kernel that is working in the background",
    "background": "has a process that is working in the background",
}


class Work(BaseModel):
    kind: Literal["", "terminal", "kernel", "background"]
    command: str = Field("", max_length=64)
    terminals: list[bool] = Field(max_length=1000)
    """Whether a command is running in each terminal, oldest terminal first."""

    @property
    def detail(self) -> str:
        where = "from a terminal" if self.kind == "terminal" else "in the background"
        return _DESCRIPTIONS["kernel"] if self.kind == "kernel" else f"is running {self.command} {where}"


class Edit(BaseModel):
    time: Instant | None
    now: Instant
    """The current time by the file system's clock, which on a network volume is not the server's clock."""

    @property
    def mark(self) -> str:
        return self.time.isoformat() if self.time else "never"


class _Uptime(BaseModel):
    seconds: Annotated[float, Field(ge=0, le=1e9)]


async def look_inside(server: Server, marks: Marks, *, find_work: bool = True) -> Inside:
    """Run the probe in a helper kernel, which takes a few seconds.

    The time of the latest edit to a document goes into the returned marks, so that the next `read_activity` counts it.
    """
    with translate_errors():
        async with asyncio.timeout(CHANGE_SECONDS), connect(server) as api, helper_kernel(api) as helper:
            busy = _DESCRIPTIONS.get((await helper.call(Work, "processes.find_work")).kind) if find_work else None
            edit = await helper.call(Edit, "documents.last_edit")
            uptime = timedelta(seconds=(await helper.call(_Uptime, "processes.server_uptime")).seconds)
            # Jupyter dated the call that has just ended by the same clock that dates the user's kernels and terminals.
            server_time, read_at = await helper.own_activity(), time.monotonic()
            started, snapshot = await api.started(), await ServerState.read(api)
            edits = [*(await snapshot.edits(api)).values(), *filter(None, [edit.time])]
    ages: dict[datetime, timedelta] = {}
    if server_time:
        # The uptime comes from a monotonic clock. If the wall clock shows more time since the start than that, it has
        # been set forward, and any use may be more recent than it looks.
        step = max(server_time - started - uptime, timedelta(0))
        correction = timedelta(seconds=time.monotonic() - read_at) - step
        ages = {use: edit.now - use for use in edits} | {use: server_time - use for use in snapshot.uses(marks)}
        ages = {use: max(age + correction, timedelta(0)) for use, age in ages.items()}
    return Inside(busy, {**marks, EDITED: edit.mark}, uptime, ages)
