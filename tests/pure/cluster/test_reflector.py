import asyncio
import json

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from sublet.cluster import reflector
from sublet.cluster.client import Client
from sublet.cluster.pod import Pod
from sublet.cluster.store import Store


def pod(name, version):
    return {"metadata": {"namespace": "team", "name": name, "uid": name, "resourceVersion": str(version)}}


TOO_NEW = {"code": 504, "message": "timeout", "details": {"causes": [{"reason": "ResourceVersionTooLarge"}]}}


@pytest.mark.parametrize(
    "expiry",
    [
        (200, {"type": "ERROR", "object": {"code": 410, "message": "too old"}}),
        (200, {"type": "ERROR", "object": TOO_NEW}),
        (504, TOO_NEW),
    ],
)
async def test_a_watch_resumes_after_a_refusal_and_lists_again_after_it_expires(monkeypatch, expiry):
    monkeypatch.setattr(reflector, "RETRY_SECONDS", 0)
    script = [
        (200, {"metadata": {"resourceVersion": "2", "continue": "more"}, "items": [pod("vanishes", 1)]}),
        (200, {"metadata": {"resourceVersion": "2"}, "items": [pod("stays", 2)]}),
        (200, {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "7"}}}),
        (429, {"message": "slow down"}),
        expiry,
        (200, {"metadata": {"resourceVersion": "9"}, "items": [pod("stays", 2)]}),
        (200, {"type": "ADDED", "object": pod("new", 10)}),
    ]
    asked, played = [], asyncio.Event()

    async def answer(request):
        if not script:
            played.set()
            return web.Response(status=503)
        asked.append(request.query.get("resourceVersion", "list"))
        status, body = script.pop(0)
        return web.Response(status=status, text=json.dumps(body) + "\n")

    application = web.Application()
    application.router.add_get("/api/v1/pods", answer)
    store = Store(Pod)
    async with TestServer(application) as server, aiohttp.ClientSession() as session:
        task = asyncio.create_task(reflector.follow(Client(str(server.make_url("")).rstrip("/"), session), store))
        await played.wait()
        task.cancel()
    assert asked == ["list", "list", "2", "7", "7", "list", "9"]
    assert {each.name for each in store} == {"stays", "new"}
