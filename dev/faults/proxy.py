"""A loopback proxy between the operator and the API server, which fails requests when a test tells it to."""

import asyncio
import json
import random
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import aiohttp
from aiohttp import web

from dev.control_plane import ControlPlane

Hook = Callable[[str, str, Any], int | None]
"""A hook takes a request's method, path with query, and body. It returns an HTTP status to fail it with, or None."""


class Proxy:
    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._watches: set[asyncio.Task[Any]] = set()
        self.before: Hook | None = None
        self.after: Hook | None = None
        """Called after the API server has carried out a write. Returning a status simulates a lost response."""

    def __enter__(self) -> Self:
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._open(), self._loop).result()
        return self

    def __exit__(self, *_: object) -> None:
        self.drop_watches()
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def drop_watches(self) -> None:
        for watch in self._watches.copy():
            self._loop.call_soon_threadsafe(watch.cancel)

    async def _open(self) -> None:
        tls = ssl.create_default_context(cafile=self._plane.credentials.authority)
        connector = aiohttp.TCPConnector(ssl=tls, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        self._runner = web.ServerRunner(web.Server(self._relay, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _close(self) -> None:
        await self._runner.cleanup()
        await self._session.close()

    async def _relay(self, request: web.BaseRequest) -> web.StreamResponse:
        data = await request.read()
        facts = request.method, request.path_qs, json.loads(data or "null")
        if self.before and (status := self.before(*facts)):
            return _refusal(status, inside_a_watch="watch" in request.query and status == 410)
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type") if name in request.headers}
        with suppress(aiohttp.ClientError, ConnectionError):
            url = self._plane.server + request.raw_path
            async with self._session.request(request.method, url, data=data or None, headers=headers) as answer:
                if "watch" in request.query and answer.ok:
                    return await self._stream(request, answer)
                body = await answer.read()
                if request.method != "GET" and answer.ok and self.after and (status := self.after(*facts)):
                    return _refusal(status)
                return web.Response(status=answer.status, body=body, content_type="application/json")
        return _refusal(503)

    async def _stream(self, request: web.BaseRequest, answer: aiohttp.ClientResponse) -> web.StreamResponse:
        task, stream = asyncio.current_task(), web.StreamResponse()
        assert task
        self._watches.add(task)
        try:
            await stream.prepare(request)
            with suppress(aiohttp.ClientError, ConnectionError):
                async for chunk in answer.content.iter_any():
                    await stream.write(chunk)
        finally:
            self._watches.discard(task)
        return stream


def _refusal(status: int, *, inside_a_watch: bool = False) -> web.Response:
    body = {"kind": "Status", "code": status, "message": f"a simulated {status}"}
    if inside_a_watch:
        return web.Response(text=json.dumps({"type": "ERROR", "object": body}) + "\n")
    return web.json_response(body, status=status)


def refusing(status: int, share: float) -> Hook:
    """Returns a hook that fails a seeded random fraction of the writes with `status`."""
    dice = random.Random(status)
    return lambda method, path, body: status if method != "GET" and dice.random() < share else None
