"""Reopen a save's sessions in a restarted Jupyter server, under the ids that open browser tabs remember.

Jupyter's API cannot choose a session's id, and a tab whose session is gone starts an empty kernel. So each save holds a
copy of this file, which the server (not a kernel) runs as configuration. If anything fails here, the operator opens the
sessions through the API instead.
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

CONFIG_FILE = "jupyter_server_config.py"

_OWN_CLIENT = "sublet-"  # The operator's connections to a kernel have a session id with this prefix.
_REOPEN_SECONDS = 30
_HOLD_SECONDS = 45  # The longest that a tab is held back. Proxies commonly give up on a handshake after 60 seconds.
_NEEDS_SESSIONS = re.compile(r"/api/(sessions|kernels)(/|$)")
_CHANNELS = re.compile(r"/api/kernels/([^/]+)/channels$")


class SessionReopener:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._reopening: asyncio.Future[None] | None = None
        self._loaded: dict[str, asyncio.Event] = {}
        self._untouched: set[str] = set()
        self._has_files = False

    async def before(self, handler: Any) -> None:
        """Start reopening on the first request. Only requests about sessions and kernels wait, so probes pass."""
        if self._reopening is None:
            self._reopening = asyncio.ensure_future(self._reopen(handler))
        if not self._reopening.done() and _NEEDS_SESSIONS.search(handler.request.path):
            await asyncio.wait([self._reopening])

    async def after(self, handler: Any) -> None:
        """Hold back a tab's connection to a kernel until the operator has loaded it. The tab queues cells meanwhile."""
        match = _CHANNELS.search(handler.request.path)
        if not match or match[1] not in self._loaded or not handler.current_user:
            return
        kernel_id, loaded = match[1], self._loaded[match[1]]
        if not handler.get_argument("session_id", "").startswith(_OWN_CLIENT):
            await loaded.wait()
            self._untouched.discard(kernel_id)
            return
        close = handler.on_close

        def release() -> None:
            loaded.set()
            close()

        handler.on_close = release
        if kernel_id in self._untouched:
            self._untouched.remove(kernel_id)
            if self._has_files:  # The kernel started before the user's packages were restored.
                await _result(handler.kernel_manager.restart_kernel(kernel_id, now=True))

    async def _reopen(self, handler: Any) -> None:
        with contextlib.suppress(Exception):
            await asyncio.wait_for(self._start_all(handler), _REOPEN_SECONDS)

    def _take_saved_kernels(self) -> Any:
        """Return the saved kernels. This file is deleted first, so that only one start of the server reopens them."""
        os.remove(os.path.join(self._folder, CONFIG_FILE))
        self._has_files = os.path.exists(os.path.join(self._folder, "files.tar"))
        with open(os.path.join(self._folder, "manifest.json"), encoding="utf-8") as file:
            return json.load(file)["kernels"]

    async def _start_all(self, handler: Any) -> None:
        for kernel in await asyncio.get_running_loop().run_in_executor(None, self._take_saved_kernels):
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
        self._untouched.add(kernel_id)
        self._loaded[kernel_id] = asyncio.Event()
        asyncio.get_running_loop().call_later(_HOLD_SECONDS, self._loaded[kernel_id].set)
        # A session can exist already, because the session database may be on the volume.
        known = {session["id"] for session in await manager.list_sessions()}
        for session in sessions:
            if session["id"] not in known:
                await manager.save_session(session["id"], session["path"], session["name"], session["type"], kernel_id)


async def _result(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def install(config_file: str) -> None:
    with contextlib.suppress(Exception):
        handlers = importlib.import_module("jupyter_server.base.handlers").JupyterHandler
        original, reopener = handlers.prepare, SessionReopener(os.path.dirname(config_file))

        async def prepare(handler: Any, *args: Any, **kwargs: Any) -> Any:
            with contextlib.suppress(Exception):
                await reopener.before(handler)
            result = await original(handler, *args, **kwargs)
            with contextlib.suppress(Exception):
                await reopener.after(handler)
            return result

        if inspect.iscoroutinefunction(original):  # Leave alone any server whose handlers this wrapper would break.
            handlers.prepare = prepare
