"""Tell whether a browser has one of a server's notebooks open."""

from sublet.jupyter.activity import ServerState
from sublet.jupyter.api import connect
from sublet.jupyter.model import Server


async def has_open_tab(server: Server) -> bool:
    """Return whether any client is connected to one of the user's kernels. Raises JupyterError."""
    async with connect(server) as api:
        return any(kernel.connections for kernel in (await ServerState.read(api)).kernels)
