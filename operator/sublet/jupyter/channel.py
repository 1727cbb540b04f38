"""Call functions in a kernel over its WebSocket, and detect whether another client uses the kernel meanwhile."""

import asyncio
import json
import socket as tcp
import sys
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

import aiohttp
from pydantic import BaseModel

from sublet.jupyter.api import Api, Kernel, parse, translate_errors
from sublet.jupyter.kernel_payload import expression
from sublet.jupyter.model import JupyterError
from sublet.kernel.reopen_sessions import OWN_CLIENT

T = TypeVar("T")

# A browser tab sends these messages merely because it is open, so they do not count as use.
_PASSIVE_MESSAGES = frozenset({"", "kernel_info_request", "comm_info_request", "debug_request"})
_PONG_SECONDS = 5


class KernelFailure(JupyterError):
    """The call reached the kernel and failed there. A retry would fail in the same way."""


class _Header(BaseModel):
    msg_id: str = ""
    msg_type: str = ""
    session: str = ""


class _Message(BaseModel):
    channel: str = ""
    header: _Header
    parent_header: _Header = _Header()
    content: dict[str, Any] = {}


class _Language(BaseModel):
    name: str = ""


class _CallResult(BaseModel):
    result: Any = None
    error: str | None = None


class _Evaluated(BaseModel):
    data: dict[str, Any] = {}


class _Reply(BaseModel):
    status: str = ""
    language_info: _Language = _Language()
    user_expressions: dict[str, _Evaluated] = {}


class Channel:
    def __init__(self, api: Api, kernel_id: str, client_id: str, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._api = api
        self._kernel_id = kernel_id
        self._client_id = client_id
        self._socket = socket
        self.used_by_others = False
        self.yields_to_user = False
        """Whether a call fails as soon as another client uses the kernel. It may still run, behind the user's cell."""

    async def language(self) -> str:
        return (await self._request("kernel_info_request", {})).language_info.name.lower()

    async def call(self, kind: type[T], function: str, /, **arguments: object) -> T:
        """Call a function of `sublet.kernel`, and parse its result as `kind`.

        The call is sent as a user expression, so it leaves no history, output or variables in the kernel.
        """
        request = {
            "code": "",
            "silent": True,
            "store_history": False,
            "allow_stdin": False,
            "stop_on_error": False,
            "user_expressions": {"answer": expression(function, arguments)},
        }
        reply = await self._request("execute_request", request)
        if reply.status != "ok":  # A user's cell failed, and the kernel aborted the requests queued behind it.
            raise JupyterError("a kernel turned the request down")
        data = reply.user_expressions.get("answer", _Evaluated()).data
        if "application/json" not in data:
            raise KernelFailure("the kernel is not IPython on Python 3.9 or later")
        answer = parse(_CallResult, data["application/json"])
        if answer.error is not None:
            raise KernelFailure(answer.error[:300])
        return parse(kind, answer.result)

    async def detect_use_since(self, seen: Kernel) -> None:
        """Detect any use of the kernel between the time that `seen` was read and the opening of this channel."""
        if seen.execution_state == "starting":
            return
        first = await self._activity_after_ping()
        # Jupyter Server before 2.15 counts every message as activity, even these pings. A changed time therefore
        # proves use only if a second ping leaves it as it is.
        if first != seen.last_activity and await self._activity_after_ping() == first:
            self.used_by_others = True

    async def own_activity(self) -> datetime | None:
        """Return the kernel's last activity time if only Sublet has changed it, or None if another client has.

        A kernel publishes its messages in order. Whatever caused the first time that is read here has therefore reached
        this channel by the end of the ping that follows.
        """
        first = await self._idle_activity()
        last = await self._activity_after_ping()
        if last != first:
            with suppress(TimeoutError):
                async with asyncio.timeout(0.25):
                    while True:
                        await self._receive()
        return None if self.used_by_others else last

    async def _activity_after_ping(self) -> datetime | None:
        if not self.used_by_others:
            await self._request("kernel_info_request", {}, yield_to_user=True)
        return await self._idle_activity()

    async def _idle_activity(self) -> datetime | None:
        """Wait until the server reports the kernel as idle, and return its activity time, or None if it stays busy.

        The server listens to the kernel on another socket, so its view can lag behind this channel's.
        """
        for _ in range(40):
            if self.used_by_others:
                break
            kernel = await self._api.kernel(self._kernel_id)
            if kernel.execution_state != "busy":
                return kernel.last_activity
            await asyncio.sleep(0.05)
        self.used_by_others = True
        return None

    async def _request(self, kind: str, content: dict[str, Any], yield_to_user: bool = False) -> _Reply:
        """Send a request, and wait for both its reply and the kernel's return to idle.

        With `yield_to_user`, return an empty reply as soon as another client uses the kernel, so as not to wait behind
        the user's cell.
        """
        request_id = uuid.uuid4().hex
        header = {"msg_id": request_id, "msg_type": kind, "session": self._client_id, "username": "sublet"}
        header |= {"version": "5.3", "date": datetime.now(UTC).isoformat()}
        with translate_errors():
            await self._socket.send_json(
                {"channel": "shell", "header": header, "parent_header": {}, "metadata": {}, "content": content}
            )
        reply, idle = None, False
        while reply is None or not idle:
            message = await self._receive()
            if (yield_to_user or self.yields_to_user) and self.used_by_others:
                return _Reply()
            if message and message.parent_header.msg_id == request_id:
                if message.channel == "shell":
                    reply = parse(_Reply, message.content)
                idle = idle or message.content.get("execution_state") == "idle"
        return reply

    async def _receive(self) -> _Message | None:
        with translate_errors():
            frame = await self._socket.receive()
            self._acknowledge()
            # Binary frames hold widget data. The status messages around them name the client that caused them.
            if frame.type is aiohttp.WSMsgType.BINARY:
                return None
            if frame.type is not aiohttp.WSMsgType.TEXT:
                raise JupyterError("Jupyter closed the connection")
            message = parse(_Message, json.loads(frame.data))
        if message.header.msg_type == "status" and message.content.get("execution_state") in ("restarting", "dead"):
            raise KernelFailure("the kernel died, perhaps for lack of memory")
        if message.parent_header.msg_type == "shutdown_request":  # Jupyter leaves the connection open.
            raise JupyterError("the kernel was shut down")
        if message.parent_header.session != self._client_id and message.parent_header.msg_type not in _PASSIVE_MESSAGES:
            self.used_by_others = True
        return message

    def _acknowledge(self) -> None:
        """Send TCP's acknowledgement now. Jupyter holds back its next message until then, which costs 40 ms a call."""
        if sys.platform == "linux" and (connection := self._socket.get_extra_info("socket")):
            with suppress(OSError):
                connection.setsockopt(tcp.IPPROTO_TCP, tcp.TCP_QUICKACK, 1)


@asynccontextmanager
async def open_channel(api: Api, kernel_id: str) -> AsyncIterator[Channel]:
    client_id = OWN_CLIENT + uuid.uuid4().hex
    async with await api.websocket(kernel_id, client_id) as socket:
        pongs = asyncio.create_task(_keep_alive(socket))
        try:
            yield Channel(api, kernel_id, client_id, socket)
        finally:
            pongs.cancel()


async def _keep_alive(socket: aiohttp.ClientWebSocketResponse) -> None:
    """Jupyter closes a socket that answers no ping for 90 s, and nothing reads this one while another kernel works."""
    with suppress(OSError, aiohttp.ClientError):
        while True:
            await asyncio.sleep(_PONG_SECONDS)
            await socket.pong()
