"""The operator's client, against a stand-in for the API server on loopback."""

import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from sublet.cluster import client as client_module
from sublet.cluster import fair_limiter
from sublet.cluster.client import ApiError, Client
from sublet.cluster.kinds import ConfigMap
from sublet.cluster.pod import Pod


@asynccontextmanager
async def client_of(answer, **options):
    application = web.Application()
    application.router.add_route("*", "/{path:.*}", answer)
    connector = aiohttp.TCPConnector(limit=0)
    async with TestServer(application) as server, aiohttp.ClientSession(connector=connector) as session:
        yield Client(str(server.make_url("")).rstrip("/"), session, **options)


async def test_hung_webhooks_hold_up_only_the_requests_that_they_apply_to(monkeypatch):
    monkeypatch.setattr(fair_limiter, "SLOW_AFTER_SECONDS", 0.01)
    over = asyncio.Event()

    async def answer(request):
        if request.method == "POST" and "/hung" in request.path:
            await over.wait()
        return web.json_response({})

    async with client_of(answer) as client:
        hung = asyncio.gather(*(client.create(Pod, f"hung{n % 5}", {}) for n in range(300)))
        await asyncio.sleep(0)
        await asyncio.gather(client.create(Pod, "other", {}), client.delete(Pod, "hung0", "victim", {}))
        assert not hung.done()
        over.set()
        await hung


async def test_a_write_that_has_waited_for_its_turn_is_fenced_when_it_is_sent():
    received = []

    async def answer(request):
        received.append(request)
        return web.json_response({})

    async with client_of(answer, may_write=lambda: not received) as client:
        results = await asyncio.gather(*(client.create(Pod, "team", {}) for _ in range(40)), return_exceptions=True)
    assert len(received) == sum(not isinstance(result, ApiError) for result in results) == 16


async def test_a_list_of_huge_objects_comes_in_short_pages(monkeypatch):
    monkeypatch.setattr(client_module, "_PAGE_BYTES", 1000)
    items = ["x" * size for size in [1] * 30 + [400] * 10 + [5000] + [1] * 30]

    async def answer(request):
        first = int(request.query.get("continue", 0))
        end = first + int(request.query["limit"])
        return web.json_response({"items": items[first:end], "metadata": {"continue": str(end) * (end < len(items))}})

    async with client_of(answer) as client:
        pages = [page["items"] async for page in client.pages(Pod)]
    assert [item for page in pages for item in page] == items
    assert all(len(page) == 1 or len(json.dumps(page)) < 1000 for page in pages)


async def test_a_watch_reads_past_an_event_that_is_long_and_deep():
    deep = '{"type":"ADDED","object":{"a":' + "[" * 9000 + f'"{"x" * 2**20}"' + "]" * 9000 + "}}"

    async def answer(request):
        return web.Response(text=f'{deep}\n{{"type":"DELETED","object":{{}}}}\n')

    async with client_of(answer) as client:
        assert [event async for event, _ in client.watch(Pod, 1)] == ["BOOKMARK", "ADDED", "DELETED"]


async def test_an_answer_that_is_not_json_and_a_name_that_is_no_name_are_api_errors():
    async def answer(request):
        return web.Response(text='{"items": [')

    async with client_of(answer) as client:
        for name, status in (("a", 0), ("..", 400), ("a" * 10_000, 400)):
            with pytest.raises(ApiError) as raised:
                await client.get(ConfigMap, "team", name)
            assert raised.value.status == status


@pytest.mark.parametrize(
    ("status", "message", "logged"),
    [
        (422, 'Event "a" is invalid: message: Invalid value: "s3cret"', 'Event "a" is invalid: message'),
        (403, 'admission webhook "w" denied the request: s3cret', 'admission webhook "w" denied the request'),
        (403, "policy 'p' with binding 'b' denied request: s3cret", "policy 'p' with binding 'b' denied request"),
        (400, "cannot decode s3cret", "HTTP 400"),
        (403, "it cannot create pods", "it cannot create pods"),
    ],
)
def test_a_refusal_is_logged_without_what_it_quotes(status, message, logged):
    assert ApiError(message, status).loggable == logged


@pytest.mark.parametrize("body", [b"<html>", b"[]", b'"message"', b"{}", b'{"message": "m", "details": 1}'])
def test_an_error_from_a_proxy_keeps_its_code_and_its_text(body):
    error = ApiError.from_response(502, body)
    assert (error.status, str(error), error.causes) == (502, f"HTTP 502: {body.decode()}", frozenset())


async def test_a_request_that_times_out_says_so(monkeypatch):
    monkeypatch.setattr(client_module, "_TIMEOUT", aiohttp.ClientTimeout(total=0.01))
    over = asyncio.Event()

    async def answer(request):
        await over.wait()
        return web.json_response({})

    async with client_of(answer) as client:
        with pytest.raises(ApiError, match=r"did not answer: \w*Timeout"):
            await client.get(Pod, "team", "a")
        over.set()
