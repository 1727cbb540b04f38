"""Read what a server's user is doing from Jupyter's REST API, without running any code in the server."""

import asyncio
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from types import MappingProxyType

from sublet.jupyter.api import READ_SECONDS, Api, Kernel, Session, Terminal, connect, translate_errors
from sublet.jupyter.helper_kernel import HELPER_PATH
from sublet.jupyter.model import Activity, Marks, Server
from sublet.jupyter.own_activity import AFTER_SAVE, RUNNING_TERMINALS, last_edit, last_use

_MAX_DOCUMENTS = 10  # Each document costs one request on every probe. `look_inside` finds edits to the others.


@dataclass(frozen=True)
class ServerState:
    """The user's kernels, sessions and terminals. Sublet's helper kernel is left out, even one left by a crash."""

    kernels: list[Kernel]
    sessions: list[Session]
    terminals: list[Terminal]

    @classmethod
    async def read(cls, api: Api) -> "ServerState":
        sessions, terminals, kernels = await api.sessions(), await api.terminals(), await api.kernels()
        helper = {session.kernel.id for session in sessions if session.kernel and session.path == HELPER_PATH}
        return cls(
            [kernel for kernel in kernels if kernel.id not in helper],
            [session for session in sessions if session.path != HELPER_PATH],
            terminals,
        )

    @property
    def busy(self) -> str | None:
        # A "starting" kernel is not busy: it reports that state until a client connects, which may be never.
        return "is running a cell" if any(kernel.execution_state == "busy" for kernel in self.kernels) else None

    async def edits(self, api: Api) -> dict[str, datetime]:
        """Return when each open document was last saved.

        Documents whose kernel is busy are left out, because a browser tab autosaves them while a cell prints.
        """
        by_use = sorted(self.kernels, key=lambda kernel: kernel.last_activity, reverse=True)
        paths = [
            session.path
            for kernel in by_use[:_MAX_DOCUMENTS]
            for session in self.sessions
            if kernel.execution_state != "busy" and session.type != "console"
            if session.kernel and session.kernel.id == kernel.id
        ]
        with translate_errors():
            async with asyncio.timeout(READ_SECONDS):
                times = {path: await api.modified(path) for path in paths[:_MAX_DOCUMENTS]}
        return {path: time for path, time in times.items() if time}

    def uses(self, marks: Marks) -> set[datetime]:
        """Return when the user last used each kernel and terminal, by the server's clock."""
        kernels = filter(None, (last_use(kernel, marks) for kernel in self.kernels))
        return {*kernels, *(terminal.last_activity for terminal in self.terminals)}

    def fingerprint(self, marks: Marks, edits: Mapping[str, datetime]) -> str:
        """Return a digest of everything that the user can change. A kernel that stays busy does not change it."""
        running = marks.get(RUNNING_TERMINALS, "").split()
        facts = [
            f"kernel {kernel.id} {'busy' if kernel.execution_state == 'busy' else last_use(kernel, marks)}"
            for kernel in self.kernels
        ]
        facts += [f"session {session.id} {session.path!a}" for session in self.sessions]
        for terminal in self.terminals:
            state = "running" if terminal_digest(terminal) in running else terminal.last_activity
            facts.append(f"terminal {terminal.name!a} {state}")
        facts += [f"document {path!a} {time}" for path, time in edits.items()]
        return hashlib.sha256("\n".join(sorted(facts)).encode()).hexdigest()[:32]


def terminal_digest(terminal: Terminal) -> str:
    return hashlib.sha256(ascii(terminal.name).encode()).hexdigest()[:8]


async def read_activity(server: Server, marks: Marks = MappingProxyType({})) -> Activity:
    """Read the user's activity.

    Do not call this during a save or restore of the same server. Their marks do not exist yet, so Sublet's own calls
    would be taken for the user's.
    """
    async with connect(server) as api:
        now = await ServerState.read(api)
        edits = await now.edits(api)
    uses = frozenset(filter(None, [*now.uses(marks), *edits.values(), last_edit(marks)]))
    return Activity(now.busy, max(uses, default=None), len(now.kernels), uses)


async def unchanged(server: Server, marks: Marks) -> bool:
    """Return whether the user has done nothing since the start of the save that returned `marks`."""
    async with connect(server) as api:
        return await state_if_unchanged(api, marks) is not None


async def state_if_unchanged(api: Api, marks: Marks) -> ServerState | None:
    edits = await (await ServerState.read(api)).edits(api)
    now = await ServerState.read(api)  # Read this last, because the restart comes right after it.
    return now if now.fingerprint(marks, edits) == marks.get(AFTER_SAVE) else None
