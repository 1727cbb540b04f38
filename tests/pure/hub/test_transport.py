"""Answers that no healthy JupyterHub gives."""

import asyncio
import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from sublet.hub import Hub, HubError, api
from tests.pure.hub.real import token_of

TOKEN = "secret-token"


@pytest.mark.parametrize(
    ("answer", "says"),
    [
        ({"status": 302, "headers": {"Location": "/elsewhere"}}, "HTTP 302; check its url"),
        ({"status": 403, "text": TOKEN}, "refuses Sublet's token"),
        ({"status": 503, "text": TOKEN}, "HTTP 503; check the Hub's log"),
        ({"text": f"<html>{TOKEN}"}, "malformed"),
        ({"text": "[" * 100_000}, "malformed"),
        ({"text": '{"name": "ada", "servers": {"": {"ready": "perhaps"}}}'}, "malformed"),
        ({"text": '{"name": "ada"}'}, "admin:servers"),
        ({"text": " " * (api.MAX_RESPONSE_BYTES + 1)}, "too large"),
    ],
)
async def test_a_bad_answer_is_one_plain_error_and_is_not_followed(answer, says):
    asked = []

    async def handle(request):
        asked.append(request.path)
        return web.Response(**answer)

    async with RawTestServer(handle) as server:
        with pytest.raises(HubError, match=says) as error:
            await Hub(str(server.make_url("/")), lambda: TOKEN).stop("ada", "")
    assert TOKEN not in str(error.value)
    assert asked == ["/hub/api/users/ada"]


async def test_a_hub_that_is_silent_or_down(monkeypatch):
    monkeypatch.setattr(api, "SECONDS", 0.1)
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        hub = Hub(f"http://127.0.0.1:{listener.getsockname()[1]}", lambda: TOKEN)
        listener.listen()
        with pytest.raises(HubError, match="did not answer in time"):
            await hub.state("ada", "")
    monkeypatch.undo()
    with pytest.raises(HubError, match="cannot be reached"):
        await hub.state("ada", "")


async def test_a_wrong_url_is_not_mistaken_for_a_deleted_user(real):
    with pytest.raises(HubError, match="check its url"):
        await Hub(f"{real.url}/hub/api/wrong", lambda: token_of("sublet")).state("ada", "")


async def test_the_token_is_read_anew_and_proxy_settings_are_ignored(real, tmp_path, monkeypatch):
    file = tmp_path / "token"
    hub = Hub(f"{real.url}/hub/api/", file.read_text)
    with pytest.raises(HubError, match="has no token"):
        await hub.state("nobody", "")

    await asyncio.to_thread(file.write_text, token_of("sublet") + "\n")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert await hub.state("nobody", "") == "missing"
