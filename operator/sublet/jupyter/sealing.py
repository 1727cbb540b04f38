"""The last check before a saved notebook's pod ends. It seals the kernels first, so that it stays true afterwards."""

import asyncio
from contextlib import suppress
from types import NoneType

from sublet.jupyter.activity import ServerState, state_if_unchanged
from sublet.jupyter.api import CHANGE_SECONDS, READ_SECONDS, Api, Kernel, connect, translate_errors
from sublet.jupyter.channel import Channel, KernelFailure, open_channel
from sublet.jupyter.helper_kernel import helper_kernel
from sublet.jupyter.model import JupyterError, Marks, Sealed, Server
from sublet.jupyter.own_activity import last_use, mark


async def seal(server: Server, marks: Marks, *, seconds: float) -> Sealed:
    """Make the kernels refuse cells for `seconds`, if the user has done nothing since the save that returned `marks`.

    If the user has, or if this raises JupyterError, some kernels may be sealed all the same, so call `unseal` before
    the notebook is left to its user or saved again. A kernel that was already busy at the save, or that is not
    ipykernel, cannot be sealed and is only checked.
    """
    with translate_errors():
        async with asyncio.timeout(CHANGE_SECONDS), connect(server) as api:
            before = await state_if_unchanged(api, marks)
            if before is None:
                return Sealed(False, marks)
            attempt = _Seal(api, marks, seconds)
            await attempt.run(before)
            unused = not attempt.used and await state_if_unchanged(api, attempt.marks) is not None
            return Sealed(unused, attempt.marks)


async def unseal(server: Server) -> None:
    """Let the kernels run cells again. This does not touch the user's kernels, so it needs no marks."""
    with translate_errors(), suppress(KernelFailure):  # A kernel in which this fails could not have made a seal either.
        async with asyncio.timeout(CHANGE_SECONDS), connect(server) as api, helper_kernel(api) as helper:
            await helper.call(NoneType, "seal.lift")


class _Seal:
    def __init__(self, api: Api, marks: Marks, seconds: float) -> None:
        self._api, self._seconds, self._applied = api, seconds, False
        self.marks, self.used = dict(marks), False

    async def run(self, before: ServerState) -> None:
        kernels = [kernel for kernel in before.kernels if kernel.execution_state not in ("dead", "busy")]
        for outcome in await asyncio.gather(*map(self._seal_kernel, kernels), return_exceptions=True):
            if outcome is not None:
                raise outcome
        if not (self._applied or self.used):  # The kernels that start from now on must still find a seal.
            async with helper_kernel(self._api) as helper:
                await self._apply(helper)

    async def _seal_kernel(self, kernel: Kernel) -> None:
        async with asyncio.timeout(2 * READ_SECONDS), open_channel(self._api, kernel.id) as channel:
            channel.yields_to_user = True
            try:
                await channel.detect_use_since(kernel)
                if not channel.used_by_others and await channel.language() == "python":
                    await self._apply(channel)
            except JupyterError:
                if not channel.used_by_others:
                    raise
            if moved := await channel.own_activity():
                self.marks[kernel.id] = mark(moved, last_use(kernel, self.marks))
            else:
                self.used = True

    async def _apply(self, channel: Channel) -> None:
        with suppress(KernelFailure):
            cells = await channel.call(int, "seal.count_cells")
            if await channel.call(bool, "seal.apply", cells=cells, seconds=self._seconds):
                self._applied = True
            else:
                self.used = True
