"""Serves the webhook over TLS, keeps the API server trusting it, and answers nobody else.

An API server sends a webhook no credentials unless its own flags are changed, which managed clusters do not allow. So
the webhook's path ends in a random token. It is kept only in the MutatingWebhookConfiguration, where all replicas and
the API server read it, and tenants cannot.
"""

import asyncio
import logging
import re
import secrets
import ssl
import time
from datetime import datetime
from functools import partial
from typing import NoReturn

from aiohttp import web
from yarl import URL

from sublet import clock
from sublet.api.base import Json
from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError, Client
from sublet.cluster.kinds import WebhookConfiguration
from sublet.cluster.parsing import loads
from sublet.cluster.pod import Pod
from sublet.notebooks.admission import evictions
from sublet.notebooks.admission.grants import Grants
from sublet.notebooks.admission.webhook import review
from sublet.runtime.webhook.certificate import Certificate
from sublet.runtime.webhook.thread import holding, loop_in_thread, run_on

log = logging.getLogger(__name__)

_CHECK_SECONDS = 15
_RETRY_SECONDS = 0.5
_MAX_REVIEW_BYTES = 8 * 2**20
_TOKEN_PATH = re.compile(r"/mutate/([0-9a-f]{32})$")


class WebhookServer:
    """Answers requests on a thread of its own. Its own requests to the API server are made on the main loop."""

    def __init__(self, client: Client, cache: Cache, configuration: str) -> None:
        self._client, self._cache, self._configuration = client, cache, configuration
        self._grants = Grants(cache)
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._certificate: Certificate | None = None
        self._tokens: list[str] = []
        self._checking, self._checked_at = asyncio.Lock(), 0.0
        self._main_loop = self._serving_loop = asyncio.get_running_loop()
        self._evictions = evictions.Evictions(cache, client, partial(run_on, self._main_loop))

    async def run(self, address: str, port: int) -> NoReturn:
        """Serves until cancelled. The port opens only once the cache is filled, so it is also the readiness probe."""
        while True:
            if self._cache.synced and await self.keep_trusted(clock.now()):
                break
            await asyncio.sleep(_RETRY_SECONDS)
        Pod.model_rebuild()  # Pydantic builds a model on first use, which is not safe from two threads at once.
        async with loop_in_thread() as self._serving_loop:
            runner = await run_on(self._serving_loop, self._listen(address, port))
            try:
                while True:
                    await asyncio.sleep(_CHECK_SECONDS)
                    await self._check_again()
            finally:
                await run_on(self._serving_loop, runner.cleanup())

    async def _listen(self, address: str, port: int) -> web.AppRunner:
        runner = web.AppRunner(self.application(), access_log=None, shutdown_timeout=1)
        await runner.setup()
        await web.TCPSite(runner, address or None, port, ssl_context=self._tls).start()
        return runner

    def application(self) -> web.Application:
        application = web.Application(client_max_size=_MAX_REVIEW_BYTES)
        application.router.add_get("/readyz", self._ready)
        application.router.add_post("/{path:.*}", self._mutate)
        return application

    async def keep_trusted(self, now: datetime) -> bool:
        """Renews the certificate when it is due, and restores a caBundle or a token that a reinstall has removed."""
        try:
            configuration = await self._client.get(WebhookConfiguration, "", self._configuration)
            clients = [webhook["clientConfig"] for webhook in configuration["webhooks"]]
            hosts, certificate = sorted(set(map(_host, clients))), self._certificate
            if certificate is None or certificate.due(hosts, now):
                certificate = Certificate.make(hosts, now)
            operations = [
                {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": bundle}
                for index, client in enumerate(clients)
                if (bundle := certificate.added_to(client.get("caBundle", ""))) != client.get("caBundle")
            ]
            paths = [_with_token(_path(client)) for client in clients]
            operations += [_set_path(n, each, paths[n]) for n, each in enumerate(clients) if paths[n] != _path(each)]
            if operations:  # The patch fails if another replica has just added its own certificate.
                unchanged = {
                    "op": "replace",
                    "path": "/metadata/resourceVersion",
                    "value": configuration["metadata"]["resourceVersion"],
                }
                await self._client.patch(WebhookConfiguration, "", self._configuration, [*operations, unchanged])
        except ApiError as error:
            log.warning("Cannot update the webhook's certificate and path: %s", error)
            return False
        self._tokens = [match[1] for match in map(_TOKEN_PATH.search, paths) if match]
        if certificate is not self._certificate:
            await run_on(self._serving_loop, self._use(certificate))
        return True

    async def _use(self, certificate: Certificate) -> None:
        """Runs on the serving loop, because a TLS context must not change during a handshake."""
        certificate.load_into(self._tls)
        self._certificate = certificate

    async def _check_again(self) -> None:
        """Rereads the configuration. Concurrent callers share one read, and reads are rate-limited."""
        asked_at = time.monotonic()
        async with self._checking:
            if self._checked_at < asked_at:
                await asyncio.sleep(self._checked_at + _RETRY_SECONDS - time.monotonic())
                self._checked_at = time.monotonic()
                await self.keep_trusted(clock.now())

    def _has_token(self, request: web.Request) -> bool:
        match = _TOKEN_PATH.search(request.path)
        return match is not None and any(secrets.compare_digest(match[1], token) for token in self._tokens)

    async def _mutate(self, request: web.Request) -> web.Response:
        if not self._has_token(request):
            # A reinstall or another replica may just have changed the path.
            await run_on(self._main_loop, self._check_again())
            if not self._has_token(request):
                raise web.HTTPForbidden(text="only the API server may call this webhook")
        try:
            return web.json_response(await holding(self._cache.lock, self._review(loads(await request.read()))))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            # The error's text could quote the pod, and with it a token.
            raise web.HTTPBadRequest(text=f"not an admission review: {type(error).__name__}") from None

    async def _review(self, body: Json) -> Json:
        if body["request"]["kind"]["kind"] == evictions.KIND:
            return await self._evictions.review(body)
        return await review(self._grants, body)

    async def _ready(self, request: web.Request) -> web.Response:
        return web.Response(text="ok")


def _path(client_config: Json) -> str:
    service = client_config.get("service")
    return str(service.get("path", "")) if service else URL(client_config["url"]).path


def _with_token(path: str) -> str:
    path = path.rstrip("/") or "/mutate"
    return f"{path}/{secrets.token_hex(16)}" if path.endswith("/mutate") else path


def _set_path(index: int, client_config: Json, path: str) -> Json:
    if "service" in client_config:
        return {"op": "add", "path": f"/webhooks/{index}/clientConfig/service/path", "value": path}
    url = URL(client_config["url"]).with_path(path)
    return {"op": "add", "path": f"/webhooks/{index}/clientConfig/url", "value": str(url)}


def _host(client_config: Json) -> str:
    if service := client_config.get("service"):
        return f"{service['name']}.{service['namespace']}.svc"
    return URL(client_config["url"]).host or ""
