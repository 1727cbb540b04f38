"""Reading activity from servers that answer oddly."""

import asyncio
from datetime import UTC, datetime

import pytest
from aiohttp import web

from sublet.jupyter import Activity, JupyterError, NotSaved, Server, api, look_inside, read_activity, save
from sublet.jupyter.channel import open_channel

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


def kernel(time="2026-03-01T12:00:00Z", state="idle"):
    return {"id": "k1", "name": "python3", "last_activity": time, "execution_state": state}


@pytest.fixture
async def serve():
    runners = []

    async def start(kernels, base_url="/", version="2.21.0"):
        requests = []

        async def handle(request):
            requests.append(request)
            if request.path.endswith("/terminals"):
                raise web.HTTPNotFound
            if request.path.endswith("/api"):
                return web.json_response({"version": version})
            if request.path.endswith("/sessions"):
                return web.json_response([])
            return await kernels() if callable(kernels) else web.json_response(kernels)

        runners.append(web.ServerRunner(web.Server(handle, handler_cancellation=True)))
        await runners[-1].setup()
        await web.TCPSite(runners[-1], "127.0.0.1", 0).start()
        return Server("127.0.0.1", runners[-1].addresses[0][1], base_url, "s3cret"), requests

    yield start
    for runner in runners:
        await runner.cleanup()


@pytest.mark.parametrize("time", ["2026-03-01T12:00:00.000000Z", "2026-03-01T21:00:00+09:00", "2026-03-01T12:00:00"])
async def test_times_are_utc_instants(serve, time):
    server, _ = await serve([kernel(time)])
    activity = await read_activity(server)
    assert activity == Activity(None, NOON, 1)
    assert activity.last_used.tzinfo == UTC


@pytest.mark.parametrize(
    "answer",
    [[kernel(None)], [kernel("soon")], [kernel(0)], [kernel("0001-01-01T00:00+09:00")], [kernel(state="?")], {}, [{}]],
)
async def test_unreadable_evidence_is_an_error(serve, answer):
    server, _ = await serve(answer)
    with pytest.raises(JupyterError, match=r"^Jupyter's answer is malformed$"):
        await read_activity(server)


async def test_a_kernel_that_nobody_has_connected_to_is_not_busy(serve):
    server, _ = await serve([kernel(state="starting")])
    assert await read_activity(server) == Activity(None, NOON, 1)


async def test_probes_are_untracked_and_ignore_proxies(serve, monkeypatch):
    proxy, proxied = await serve([])
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.delenv("NO_PROXY", raising=False)
    server, requests = await serve([], base_url="user/ada%2Bml")
    assert await read_activity(server) == Activity(None, None, 0)
    assert "/user/ada%2Bml/api/kernels?no_track_activity=1" in [request.raw_path for request in requests]
    assert all(request.query["no_track_activity"] == "1" for request in requests)
    assert not proxied


async def test_redirects_are_not_followed(serve):
    elsewhere, followed = await serve([])

    async def redirect():
        raise web.HTTPFound(f"http://127.0.0.1:{elsewhere.port}/api/kernels")

    server, _ = await serve(redirect)
    with pytest.raises(JupyterError, match="302, a redirect"):
        await read_activity(server)
    with pytest.raises(JupyterError, match="302, a redirect"):
        async with api.connect(server) as client, open_channel(client, "k1"):
            pass
    assert not followed


async def test_answers_are_bounded_in_size(serve):
    server, _ = await serve([kernel()] * 20_000)
    with pytest.raises(JupyterError, match="too large"):
        await read_activity(server)


async def test_answers_are_bounded_in_time(serve, monkeypatch):
    monkeypatch.setattr(api, "READ_SECONDS", 0.2)
    server, _ = await serve(asyncio.Event().wait)
    with pytest.raises(JupyterError, match=r"^Jupyter did not answer in time$"):
        await read_activity(server)


async def test_jupyter_server_1_is_refused_by_name_before_anything_runs_in_it(serve):
    server, requests = await serve([kernel()], version="1.24.0")
    with pytest.raises(JupyterError, match=r"^Jupyter Server 1 is not supported; use an image with Jupyter Server 2"):
        await look_inside(server, {})
    with pytest.raises(NotSaved, match="Jupyter Server 1 is not supported"):
        await save(server, save_id="loan-1", volumes=[], policy="BestEffort", marks={}, timeout=60)
    assert {request.method for request in requests} == {"GET"}
