"""A short-lived kernel that Sublet starts for any work that does not need the user's variables.

A call in it never waits behind the user's cells, and never changes the activity times of the user's kernels.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sublet.jupyter.api import READ_SECONDS, Api
from sublet.jupyter.channel import Channel, KernelFailure, open_channel
from sublet.jupyter.model import JupyterError

HELPER_PATH = ".sublet-scratch"
"""The path of the helper kernel's session, which identifies one that a crash left behind. No such file is created."""


class NoPython(KernelFailure):
    def __init__(self) -> None:
        super().__init__("the server has no Python kernel")


@asynccontextmanager
async def helper_kernel(api: Api) -> AsyncIterator[Channel]:
    """Start the helper kernel. Everything that runs code in a server begins here, so this refuses old servers."""
    if (await api.version()).startswith("1."):
        raise KernelFailure("Jupyter Server 1 is not supported; use an image with Jupyter Server 2 or later")
    name = await api.python_kernel_name()
    if name is None:
        raise NoPython
    session = {"path": HELPER_PATH, "name": "Sublet", "type": "console", "kernel": {"name": name}}
    session_id, kernel = await api.open_session(session)
    try:
        async with open_channel(api, kernel.id) as channel:
            yield channel
    finally:
        with suppress(JupyterError, TimeoutError):  # If this fails, the next call reuses the session and closes it.
            async with asyncio.timeout(READ_SECONDS):
                await api.close_session(session_id)
