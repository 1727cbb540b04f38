"""Reopen a save's sessions in a restarted Jupyter server, and hold back their cells until their variables are restored.

The server (not a kernel) runs this file as configuration. Jupyter's API cannot choose a session's id, and a tab whose
session is gone starts an empty kernel, so the sessions are reopened here under the ids that open tabs remember. If that
fails, the operator opens them through the API instead.

A tab connects at once, and its cells wait in the server. Only the operator or the user ends that wait, never a timer.
"""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import inspect
import json
import os
import re
from typing import Any

# The server loads a configuration file for each of its extensions, and this extension is part of every server. Nobody
# uses its file, so mounting this one hides nothing of the image's.
CONFIG_FILE = "jupyter_jupyter_server_terminals_config.py"
SAVE_VARIABLE = "SUBLET_SAVE"
HOLD_ENDPOINT = "sublet/hold"
OWN_CLIENT = "sublet-"  # The operator's connections to a kernel have a session id with this prefix.

_RESTORED, _RELEASED = "restored.json", "released"  # Either file in a save means that no restore of it is to come.
_REOPEN_SECONDS = 30
_SEND_SECONDS = 30
_TELL_AFTER_SECONDS = 10
_BINARY_PROTOCOL = "v1.kernel.websocket.jupyter.org"
_NEEDS_SESSIONS = re.compile(r"/api/(sessions|kernels|sublet)(/|$)")
_KERNEL_ACTION = re.compile(r"/api/kernels/([^/]+)/(channels|interrupt|restart)$")
_WAITING = (
    "Sublet is still restoring this notebook's variables, and this cell runs when they are back. To go on without"
    " them, restart the kernel."
)


class Client:
    """One client of a kernel, such as a browser tab. It stays the same when its WebSocket reconnects."""

    def __init__(self) -> None:
        self.waiting: list[dict[str, Any]] = []
        self._socket: Any = None
        self._connection: Any = None
        self._told: asyncio.TimerHandle | None = None

    def hold(self, socket: Any, message: str | bytes) -> bool:
        """Keep a message if it would run code, and return whether it was kept."""
        self._socket, self._connection = socket, socket.connection
        request = _decode(message, socket.selected_subprotocol)
        if request["header"]["msg_type"] != "execute_request":
            return False
        self.waiting.append(request)
        if self._told is None and not request["content"].get("silent"):
            self._told = asyncio.get_running_loop().call_later(_TELL_AFTER_SECONDS, self._print, request, _WAITING)
        return True

    def run_waiting(self) -> None:
        """Send the waiting cells to the kernel. They run even if their tab has closed, as they would have before."""
        requests = self._take_waiting()
        if requests:
            session, allowed = self._connection.session, self._connection.multi_kernel_manager.allowed_message_types
            connected = self._socket.connection is not None
            manager = self._connection.kernel_manager
            shell = self._connection.channels["shell"] if connected else manager.connect_shell()
            for request in requests if not allowed or "execute_request" in allowed else ():
                session.send(shell, request)
            if not connected:
                asyncio.get_running_loop().call_later(_SEND_SECONDS, shell.close)

    def cancel_waiting(self, why: str) -> None:
        """Answer the waiting cells as a kernel answers those that are queued behind an error."""
        for request in self._take_waiting():
            self._print(request, f"This cell was not run, because {why}.")
            self._send("shell", "execute_reply", {"status": "aborted"}, request)
            self._send("iopub", "status", {"execution_state": "idle"}, request)

    def _take_waiting(self) -> list[dict[str, Any]]:
        if self._told:
            self._told.cancel()
        requests, self.waiting, self._told = self.waiting, [], None
        return requests

    def _print(self, request: dict[str, Any], text: str) -> None:
        self._send("iopub", "stream", {"name": "stderr", "text": text + "\n"}, request)

    def _send(self, channel: str, kind: str, content: dict[str, Any], request: dict[str, Any]) -> None:
        if self._socket.connection is None:
            return
        session = self._connection.session
        message = session.msg(kind, content, parent=request["header"])
        with contextlib.suppress(Exception):  # The socket may be closing.
            if self._socket.selected_subprotocol == _BINARY_PROTOCOL:
                self._socket.write_message(_wire().serialize_msg_to_ws_v1(message, channel, session.pack), binary=True)
            else:
                self._socket.write_message(session.pack({**message, "channel": channel, "buffers": []}))


def _wire() -> Any:
    return importlib.import_module("jupyter_server.services.kernels.connection.base")


def _decode(message: str | bytes, protocol: str | None) -> Any:
    if isinstance(message, str):
        return json.loads(message)
    if protocol != _BINARY_PROTOCOL:
        return _wire().deserialize_binary_message(message)
    _, parts = _wire().deserialize_msg_from_ws_v1(message)
    return dict(zip(("header", "parent_header", "metadata", "content"), map(json.loads, parts[:4])))


class Hold:
    """The wait for one saved kernel. It also covers any other kernel that is opened for one of the same notebooks."""

    def __init__(self, saved: dict[str, Any]) -> None:
        self.kernel_id: str = saved["id"]
        self.paths = {session["path"] for session in saved["sessions"]}
        self.active = True
        self.given_up = False
        """Whether the user has restarted the kernel, which must then not be restored."""
        self.loading: list[Any] = []
        """The operator's WebSockets to the kernel."""
        self._clients: dict[tuple[str, str], Client] = {}

    def intercept(self, socket: Any, kernel_id: str, client_id: str) -> None:
        client, deliver = (
            self._clients.setdefault((kernel_id, client_id or str(id(socket))), Client()),
            socket.on_message,
        )
        socket.on_message = lambda message: None if self.active and client.hold(socket, message) else deliver(message)

    def cancel_waiting(self, why: str) -> None:
        for client in self._clients.values():
            client.cancel_waiting(why)

    def end(self, problem: str) -> None:
        """Let cells through from now on. Those that have waited run only if everything came back."""
        self.active = False
        if problem:
            self.cancel_waiting(problem)
        for client in self._clients.values():
            with contextlib.suppress(Exception):  # Its kernel may have been shut down.
                client.run_waiting()

    def give_up(self) -> None:
        self.given_up = True
        self.end("its kernel was restarted")
        for socket in self.loading:  # Otherwise the operator would wait for a reply from the old process.
            socket.close()


class SessionReopener:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._reopening: asyncio.Future[None] | None = None
        self._holds: list[Hold] = []
        self._has_files = False

    async def before(self, handler: Any) -> None:
        """Start reopening on the first request. Only requests about sessions and kernels wait, so probes pass."""
        if self._reopening is None:
            self._reopening = asyncio.ensure_future(self._reopen(handler))
        if not self._reopening.done() and _NEEDS_SESSIONS.search(handler.request.path):
            await asyncio.wait([self._reopening])

    async def after(self, handler: Any) -> None:
        """Apply a hold to an authenticated request that connects to its kernel, or interrupts or restarts it."""
        match = _KERNEL_ACTION.search(handler.request.path)
        if not (match and self._holds and handler.current_user):
            return
        kernel_id, action = match.groups()
        hold = await self._hold_of(handler, kernel_id)
        if hold is None:
            return
        client_id = handler.get_argument("session_id", "")
        if action == "channels" and not client_id.startswith(OWN_CLIENT):
            hold.intercept(handler, kernel_id, client_id)
        elif action == "channels":
            first, hold.loading = not hold.loading, [*hold.loading, handler]
            if first and hold.active and self._has_files:  # The kernel started before its packages were restored.
                await _result(handler.kernel_manager.restart_kernel(kernel_id, now=True))
        elif handler.request.method == "POST" and await _may_execute(handler):
            if action == "restart":
                hold.give_up()
            elif hold.active:  # A signal would interrupt the restore, and not the user's cell.
                hold.cancel_waiting("it was interrupted while it waited for its variables")
                handler.post = lambda **_: handler.set_status(204)

    def given_up(self) -> list[str]:
        return [hold.kernel_id for hold in self._holds if hold.given_up]

    def release(self, kernel_id: str | None, problem: str) -> None:
        """End the hold on one saved kernel or, once the whole restore has ended, on all."""
        for hold in self._holds:
            if kernel_id in (None, hold.kernel_id):
                hold.end(problem)
        if kernel_id is None and self._holds:
            self._holds = []
            with contextlib.suppress(OSError):
                if self._awaits_restore():
                    os.close(os.open(os.path.join(self._folder, _RELEASED), os.O_CREAT, 0o600))

    async def _hold_of(self, handler: Any, kernel_id: str) -> Hold | None:
        own = [hold for hold in self._holds if hold.kernel_id == kernel_id]
        sessions = [] if own else await handler.session_manager.list_sessions()
        paths = {session["path"] for session in sessions if (session["kernel"] or {}).get("id") == kernel_id}
        return next(iter(own or [hold for hold in self._holds if hold.paths & paths]), None)

    async def _reopen(self, handler: Any) -> None:
        with contextlib.suppress(Exception):
            kernels = await asyncio.get_running_loop().run_in_executor(None, self._read_saved_kernels)
            self._holds = [Hold(kernel) for kernel in kernels]
            await asyncio.wait_for(self._start_all(handler, kernels), _REOPEN_SECONDS)

    def _awaits_restore(self) -> bool:
        """Return False if the restore has ended. The pod goes on naming the save, and its server may start again."""
        return not any(os.path.exists(os.path.join(self._folder, name)) for name in (_RESTORED, _RELEASED))

    def _read_saved_kernels(self) -> Any:
        if not self._awaits_restore():
            return []
        self._has_files = os.path.exists(os.path.join(self._folder, "files.tar"))
        with open(os.path.join(self._folder, "manifest.json"), encoding="utf-8") as file:
            return json.load(file)["kernels"]

    async def _start_all(self, handler: Any, kernels: list[dict[str, Any]]) -> None:
        for kernel in kernels:
            try:
                await self._start(handler.session_manager, kernel)
            except Exception as error:
                handler.log.warning("Sublet could not reopen kernel %s: %r", kernel["id"], error)

    async def _start(self, manager: Any, kernel: dict[str, Any]) -> None:
        kernel_id, sessions, place = kernel["id"], kernel["sessions"], {}
        if sessions:
            path, name = sessions[0]["path"], sessions[0]["name"]
            folder = await _result(manager.contents_manager.get_kernel_path(path=path))
            place = {"path": folder, "env": manager.get_kernel_env(path, name)}
        await _result(manager.kernel_manager.start_kernel(kernel_id=kernel_id, kernel_name=kernel["name"], **place))
        # A session can exist already, because the session database may be on the volume.
        known = {session["id"] for session in await manager.list_sessions()}
        for session in sessions:
            if session["id"] not in known:
                await manager.save_session(session["id"], session["path"], session["name"], session["type"], kernel_id)


async def _result(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


async def _may_execute(handler: Any) -> bool:
    user = handler.current_user
    return bool(user and await _result(handler.authorizer.is_authorized(handler, user, "execute", "kernels")))


def _hold_handler(reopener: SessionReopener, base: type) -> type:
    """Return the handler through which the operator reads and ends the holds."""

    web = importlib.import_module("tornado.web")

    async def answer(handler: Any) -> None:
        if not await _may_execute(handler):
            raise web.HTTPError(403)
        if handler.request.method == "POST":
            reopener.release(**handler.get_json_body())
        handler.finish(json.dumps(reopener.given_up()))

    # JupyterHub reads each handler's `__module__`, which a class in a configuration file would lack.
    return type(
        "HoldHandler", (base,), {"__module__": "sublet"} | dict.fromkeys(("get", "post"), web.authenticated(answer))
    )


def install() -> None:
    """The variable is removed, so that neither a second copy of this file nor a server in a terminal acts on it."""
    with contextlib.suppress(Exception):
        handlers: Any = importlib.import_module("jupyter_server.base.handlers")
        original, reopener = handlers.JupyterHandler.prepare, SessionReopener(os.environ.pop(SAVE_VARIABLE))

        async def prepare(handler: Any, *args: Any, **kwargs: Any) -> Any:
            with contextlib.suppress(Exception):
                await reopener.before(handler)
            result = await original(handler, *args, **kwargs)
            with contextlib.suppress(Exception):
                await reopener.after(handler)
            return result

        if inspect.iscoroutinefunction(original):  # Leave alone any server whose handlers this wrapper would break.
            handlers.default_handlers.append((f"/api/{HOLD_ENDPOINT}", _hold_handler(reopener, handlers.APIHandler)))
            handlers.JupyterHandler.prepare = prepare
