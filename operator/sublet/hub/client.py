"""Verify the pods of one JupyterHub, and stop and start its servers."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any
from urllib.parse import urlsplit

from sublet.hub.api import SECONDS, Api, HttpError, ServerRecord, translate_errors
from sublet.hub.identity import check_record, check_scopes, check_token
from sublet.hub.model import HubError, HubPod, HubServer, State

VERIFIED_SECONDS = 60.0
_POLL_SECONDS = 0.25

_CANNOT_START = {
    403: "JupyterHub refuses to start it, perhaps as its user's login has expired; its user can start it from the Hub",
    429: "JupyterHub is at its limit of starting or running servers; wait, or raise the limit",
}


class Hub:
    def __init__(self, url: str, token: Callable[[], str], *, clock: Callable[[], float] = time.monotonic) -> None:
        """`token` is called for each request, so that it can be rotated. The token is sent only to `url`."""
        self._api = Api(url, token)
        self._clock = clock
        self._verified: dict[HubPod, tuple[float, HubServer]] = {}  # Oldest entry first.

    async def verify(self, pod: HubPod, *, fresh: bool = False) -> HubServer:
        """Raise HubError unless the Hub confirms that this exact pod is that user's server, and that it is ready.

        A success is cached for a minute. Pass `fresh` just before a `stop`, because that acts on whichever pod the
        server has by then.
        """
        self._forget_expired()
        if not fresh and (known := self._verified.get(pod)):
            return known[1]
        self._verified.pop(pod, None)
        check_scopes(await self._api.own_identity())
        record = check_record(pod, await self._record(pod.user, pod.server))
        check_token(pod, await self._api.identity_of(pod.token))
        with translate_errors():
            path = urlsplit(record.url).path  # If each user has a subdomain, the record holds a whole URL.
        # Sublet sends the pod only the token that the pod already has, never its own.
        server = HubServer(path, pod.token)
        self._verified[pod] = self._clock() + VERIFIED_SECONDS, server
        return server

    async def state(self, user: str, server: str) -> State:
        record = await self._record(user, server)
        if record is None:
            return "missing"
        return "pending" if record.pending else "running" if record.ready else "stopped"

    async def stop(self, user: str, server: str) -> None:
        """Stop a server, and return once it is stopping or stopped. Its volume and its options are kept."""
        self._verified = {pod: kept for pod, kept in self._verified.items() if (pod.user, pod.server) != (user, server)}
        if not _is_down_or_stopping(await self._record(user, server)):
            await self._change(self._api.stop(user, server), user, server, _is_down_or_stopping)

    async def start(self, user: str, server: str) -> None:
        """Start a server with the options of its last start, and return once it is starting or running.

        Raise HubError if the server is still stopping, because the Hub does not queue a start.
        """
        record = await self._record(user, server)
        if record is None:  # The request would create a named server again, although its user has deleted it.
            raise HubError("JupyterHub no longer has this server; its user can make it again from the Hub")
        if record.pending == "stop":
            raise HubError("JupyterHub is still stopping it")
        if _is_down_or_stopping(record):
            try:
                await self._change(self._api.start(user, server), user, server, lambda r: not _is_down_or_stopping(r))
            except HttpError as error:
                raise HubError(_CANNOT_START.get(error.status, str(error))) from None

    async def _record(self, user: str, server: str) -> ServerRecord | None:
        servers = await self._api.servers(user)
        if servers is None:
            return None
        # Every user has a default server, but the Hub may not list it until its first start.
        return servers.get(server, None if server else ServerRecord(ready=False, url=""))

    async def _change(
        self, request: Coroutine[Any, Any, None], user: str, server: str, begun: Callable[[ServerRecord | None], bool]
    ) -> None:
        """Send a start or stop request, and return as soon as the Hub's record shows that it has `begun`.

        The Hub delays its response for up to 10 s in the hope of finishing. It carries on if the caller disconnects.
        """
        sending = asyncio.create_task(request)
        try:
            with translate_errors():
                async with asyncio.timeout(SECONDS):
                    while not (await asyncio.wait([sending], timeout=_POLL_SECONDS))[0]:
                        if begun(await self._record(user, server)):
                            return
            await sending
        except HttpError as error:
            # This is no error if the server's user asked for the same thing a moment earlier.
            if error.status not in (400, 404) or not begun(await self._record(user, server)):
                raise
        finally:
            sending.cancel()
            await asyncio.gather(sending, return_exceptions=True)

    def _forget_expired(self) -> None:
        while (oldest := next(iter(self._verified), None)) and self._verified[oldest][0] <= self._clock():
            del self._verified[oldest]


def _is_down_or_stopping(record: ServerRecord | None) -> bool:
    return record is None or record.pending == "stop" or not (record.pending or record.ready)
