"""Interrupt the cells that an eviction is about to kill, because only an idle kernel can be saved."""

from sublet.jupyter.activity import ServerState
from sublet.jupyter.api import connect
from sublet.jupyter.model import Server
from sublet.jupyter.own_activity import MAX_KERNELS


async def interrupt_cells(server: Server) -> None:
    """Do what the stop button does, in every busy kernel."""
    async with connect(server) as api:
        for kernel in (await ServerState.read(api)).kernels[:MAX_KERNELS]:
            if kernel.execution_state == "busy":
                await api.interrupt(kernel.id)
