"""A short-lived kernel of Sublet's own, for whatever does not need the user's variables.

It never waits behind the user's cells and never moves their kernels' activity times.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sublet.jupyter.api import READ_SECONDS, Api
from sublet.jupyter.channel import Channel, KernelFailure, open_channel
from sublet.jupyter.model import JupyterError

SCRATCH_PATH = ".sublet-scratch"
"""Its session's path, by which one left by a crash is recognised. No such file is made."""


class NoPython(KernelFailure):
    def __init__(self) -> None:
        super().__init__("the server has no Python kernel")


@asynccontextmanager
async def scratch_kernel(api: Api) -> AsyncIterator[Channel]:
    name = await api.python_kernel_name()
    if name is None:
        raise NoPython
    session = {"path": SCRATCH_PATH, "name": "Sublet", "type": "console", "kernel": {"name": name}}
    session_id, kernel = await api.open_session(session)
    try:
        async with open_channel(api, kernel.id) as channel:
            yield channel
    finally:
        with suppress(JupyterError, TimeoutError):  # the next call finds it, and closes it
            async with asyncio.timeout(READ_SECONDS):
                await api.close_session(session_id)
