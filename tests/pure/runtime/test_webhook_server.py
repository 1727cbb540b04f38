import asyncio
import base64
import copy
import http.client
import json
import socket
import ssl
import threading
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import aiohttp
import jsonpatch
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from yarl import URL

from sublet.api import NotebookGpuQuota, names
from sublet.cluster.cache import Cache
from sublet.planner import plan
from sublet.runtime.webhook.server import WebhookServer
from sublet.runtime.webhook.thread import holding
from tests.objects import GPU, pod, quota


class Configuration:
    """Stands in for the API server's MutatingWebhookConfiguration."""

    def __init__(self):
        self.client_config = {"url": "https://127.0.0.1/mutate"}
        self.writes = 0

    async def get(self, *_):
        return {"metadata": {"resourceVersion": "1"}, "webhooks": [{"clientConfig": self.client_config}]}

    async def patch(self, kind, namespace, name, operations):
        jsonpatch.apply_patch(await self.get(), operations, in_place=True)
        self.writes += 1


async def test_the_certificate_is_renewed_in_a_running_server_and_an_emptied_bundle_is_restored():
    api, now = Configuration(), datetime.now(UTC)
    webhook = WebhookServer(api, Cache(), "sublet")

    async def trusted_by(bundle):
        tls = ssl.create_default_context(cadata=base64.b64decode(bundle).decode())
        try:
            async with aiohttp.ClientSession() as session, session.get(server.make_url("/"), ssl=tls):
                return True
        except aiohttp.ClientConnectorCertificateError:
            return False

    await webhook.keep_trusted(now - timedelta(days=40))
    server = TestServer(web.Application())
    await server.start_server(ssl=webhook._tls)
    try:
        first = api.client_config.pop("caBundle")
        await webhook.keep_trusted(now - timedelta(days=39))
        await webhook.keep_trusted(now - timedelta(days=38))
        assert (api.client_config["caBundle"], api.writes, await trusted_by(first)) == (first, 2, True)
        await webhook.keep_trusted(now)
        assert await trusted_by(api.client_config["caBundle"])
        assert not await trusted_by(first)
    finally:
        await server.close()


@pytest.mark.parametrize(
    "installed", [{"url": "https://127.0.0.1/mutate"}, {"service": {"name": "s", "namespace": "n"}}]
)
async def test_every_replica_answers_only_at_the_path_that_the_api_server_has(installed):
    api = Configuration()

    def install():
        api.client_config = copy.deepcopy(installed)

    def path():
        return api.client_config["service"]["path"] if "service" in installed else URL(api.client_config["url"]).path

    async def status(replica, where):
        review = {"request": {"uid": "1", "kind": {"kind": "GpuLoan"}, "dryRun": True}}
        async with TestClient(TestServer(replica.application())) as client:
            return (await client.post(where, json=review)).status

    install()
    first, second = (WebhookServer(api, Cache(), "sublet") for _ in range(2))
    for replica in (first, second):
        await replica.keep_trusted(datetime.now(UTC))
    old = path()
    assert [await status(replica, old) for replica in (first, second)] == [200, 200]
    assert [await status(first, wrong) for wrong in ("/mutate", "/mutate/" + "0" * 32)] == [403, 403]
    assert path() == old

    install()  # the first call without a token has the path mended, and the other replica follows
    assert await status(first, "/mutate") == 403
    assert [await status(second, path()), await status(second, old)] == [200, 403]


async def test_the_webhook_applies_a_cap_while_a_cycle_blocks_the_main_loop(world, monkeypatch):
    api, answers = Configuration(), []
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    notebook = pod("lab", {GPU: 2}, {"sublet.dev/notebook": "true"})
    review = {"request": {"uid": "1", "kind": {"kind": "Pod"}, "namespace": "team", "object": notebook}}

    def post(path):
        tls = ssl.create_default_context(cadata=base64.b64decode(api.client_config["caBundle"]).decode())
        with closing(http.client.HTTPSConnection("127.0.0.1", port, context=tls, timeout=60)) as connection:
            connection.request("POST", path, json.dumps(review))
            response = connection.getresponse()
            return response.status, response.read()

    def plan_that_waits_for_the_webhook(snapshot, **options):
        answers.append(post(URL(api.client_config["url"]).path))
        return plan(snapshot, **options)

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    world.put(NotebookGpuQuota, "team", quota(maxGpus=1))
    server = asyncio.create_task(WebhookServer(api, world.cache, "sublet").run("127.0.0.1", port))
    try:
        await world.until(listening)
        assert (await asyncio.to_thread(post, "/mutate"))[0] == 403
        monkeypatch.setattr("sublet.runtime.planning.plan", plan_that_waits_for_the_webhook)
        await world.run(1)
    finally:
        server.cancel()
        with suppress(asyncio.CancelledError):
            await server
    ((_, answer),) = answers
    spec = jsonpatch.apply_patch(notebook, json.loads(base64.b64decode(json.loads(answer)["response"]["patch"])))[
        "spec"
    ]
    assert spec["containers"][0]["resources"]["limits"][GPU] == "1"
    assert spec["schedulingGates"] == [{"name": names.SCHEDULING_GATE}]
    assert not listening()


async def test_a_review_holds_the_lock_except_while_it_waits():
    lock, seen = threading.Lock(), []

    async def review():
        seen.append(lock.locked())
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            seen.append(lock.locked())
        return "answer"

    async def handle():
        return await holding(lock, review())

    task = asyncio.create_task(handle())
    await asyncio.sleep(0)
    seen.append(lock.locked())
    task.cancel()
    assert (await task, seen, lock.locked()) == ("answer", [True, False, True], False)
