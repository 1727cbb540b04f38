"""A real Jupyter server on loopback, with one notebook to run cells in."""

import asyncio
import json
import os
import secrets
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import aiohttp

from dev.console import DevError
from sublet import jupyter
from sublet.jupyter.api import connect

_STOPS_WITHIN_SECONDS = 15


@asynccontextmanager
async def serving(
    home: Path, address: str = "127.0.0.1", port: int = 0, variables: Mapping[str, str] | None = None
) -> AsyncIterator[jupyter.Server]:
    env = {"PATH": os.defpath, "HOME": str(home), "JUPYTER_RUNTIME_DIR": str(home / ".run"), **(variables or {})}
    token = env.setdefault("JUPYTER_TOKEN", secrets.token_hex(16))
    command = [sys.executable, "-m", "jupyter_server", f"--ip={address}", f"--port={port}", "--allow-root"]
    quiet = asyncio.subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(*command, cwd=home, env=env, stdin=quiet, stdout=quiet, stderr=quiet)
    try:
        async with asyncio.timeout(120):
            while not (server := await _answering(home / ".run" / f"jpserver-{process.pid}.json", address, token)):
                if process.returncode is not None:
                    raise DevError("Jupyter did not start. Run `make setup`.")
                await asyncio.sleep(0.1)
        yield server
    finally:
        with suppress(ProcessLookupError, TimeoutError):
            process.terminate()
            async with asyncio.timeout(_STOPS_WITHIN_SECONDS):
                await process.wait()
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def _answering(info: Path, address: str, token: str) -> jupyter.Server | None:
    with suppress(OSError, ValueError, jupyter.JupyterError):
        server = jupyter.Server(address, json.loads(await asyncio.to_thread(info.read_text))["port"], token=token)
        await jupyter.read_activity(server)
        return server
    return None


class CellRefused(DevError):
    """Sublet is about to restart the notebook, so the cell did not run."""


async def run_cell(server: jupyter.Server, code: str) -> str:
    """Runs a cell and returns what it printed, once the server no longer reports the kernel as busy."""
    async with open_tab(server) as run:
        return await run(code)


@asynccontextmanager
async def open_tab(server: jupyter.Server) -> AsyncIterator[Callable[[str], Awaitable[str]]]:
    """Connects to the notebook's kernel, and yields a function that runs a cell and returns what it printed."""
    async with connect(server) as api:
        _, kernel = await api.open_session({"path": "bench.ipynb", "type": "notebook", "kernel": {"name": "python3"}})
        async with await api.websocket(kernel.id, session := secrets.token_hex(8)) as socket:
            yield partial(_execute, socket, session)
        while (await api.kernel(kernel.id)).execution_state == "busy":  # noqa: ASYNC110
            await asyncio.sleep(0.05)


async def _execute(socket: aiohttp.ClientWebSocketResponse, session: str, code: str) -> str:
    header = {"msg_id": secrets.token_hex(8), "msg_type": "execute_request", "session": session, "version": "5.3"}
    request = {"channel": "shell", "header": header, "parent_header": {}, "metadata": {}}
    await socket.send_json(request | {"content": {"code": code, "silent": False}})
    printed = ""
    async for frame in socket:
        message = frame.json() if frame.type is aiohttp.WSMsgType.TEXT else {}
        if message.get("parent_header", {}).get("msg_id") == header["msg_id"]:
            content = message["content"]
            if content.get("ename") == "NotebookRestarting":
                raise CellRefused(content["evalue"])
            if "evalue" in content:
                raise DevError(f"A cell failed with {content['ename']}: {content['evalue']}")
            printed += str(content.get("text", ""))
            if content.get("execution_state") == "idle":
                return printed
    raise ConnectionError("The server closed the connection during a cell.")
