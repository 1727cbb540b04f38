"""A real Jupyter server on loopback, and a user who works in it."""

import asyncio
import json
import os
import re
import subprocess
import sys
import uuid
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from pathlib import Path

import aiohttp

from sublet import jupyter
from tests.pure.jupyter.fast_start import FAST_START

SERVER = f"{FAST_START}; from jupyter_server.serverapp import main; main()"
STOCK = "from ipykernel.kernelapp import launch_new_instance; launch_new_instance()"
WITHOUT_CLOUDPICKLE = """
import sys
sys.modules["cloudpickle"] = None
sys.modules["debugpy"] = None  # a third of the time that a kernel takes to start
import gc
gc.disable()  # collecting garbage takes an eighth of the time of the imports
from ipykernel.kernelapp import launch_new_instance
gc.freeze()
gc.enable()
launch_new_instance()
"""
OTHER_LANGUAGE = """
from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp
class Other(IPythonKernel):
    language_info = {"name": "R"}
IPKernelApp.launch_instance(kernel_class=Other)
"""


async def eventually(condition):
    async with asyncio.timeout(120):
        while not (value := await condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return value


async def appears(path):
    await eventually(lambda: asyncio.to_thread(path.exists))


class Lab:
    def __init__(
        self, folder: Path, token="s3cret", base_url="/", options=(), python=sys.executable, kernel=WITHOUT_CLOUDPICKLE
    ):
        self.home, self.data, self.tmp = folder / "home", folder / "data", folder / "tmp"
        self.token, self.base_url, self.options, self.python = token, base_url, options, python
        self.home.mkdir(parents=True)
        self.tmp.mkdir()
        for name, language, code in (("python3", "python", kernel), ("ir", "R", OTHER_LANGUAGE)):
            spec = {"argv": [python, "-c", code, "-f", "{connection_file}"], "display_name": name, "language": language}
            (self.data / "kernels" / name).mkdir(parents=True)
            (self.data / "kernels" / name / "kernel.json").write_text(json.dumps(spec))

    def start(self, environment=None):
        command = [self.python, "-c", SERVER, "--ip=127.0.0.1", "--port=0", "--allow-root", *self.options]
        command += [f"--ServerApp.token={self.token}", f"--ServerApp.base_url={self.base_url}"]
        # Terminals are normally enabled by a file in the environment's etc/, which a layered environment lacks.
        command += ["--ServerApp.jpserver_extensions=jupyter_server_terminals=True"]
        env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "JUPYTER_DATA_DIR": str(self.data), "SHELL": "sh"}
        env |= {"JUPYTER_PATH": str(self.data), "TMPDIR": str(self.tmp)} | (environment or {})
        self.runtime = Path(env.get("JUPYTER_RUNTIME_DIR", self.data / "runtime"))
        command = ["env", "--default-signal", *command]  # under nohup, a closed terminal would never hang up
        with (self.data / "log").open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=self.home, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def stop(self):
        self.process.terminate()
        self.process.wait()

    async def ready(self):
        async def answers():
            assert self.process.poll() is None, (self.data / "log").read_text()
            with suppress(OSError, ValueError, jupyter.JupyterError):
                info = json.loads((self.runtime / f"jpserver-{self.process.pid}.json").read_text())
                self.server = jupyter.Server("127.0.0.1", info["port"], self.base_url, self.token)
                return await jupyter.read_activity(self.server)

        await eventually(answers)

    async def restart(self, environment=None):
        self.stop()
        self.start(environment)
        await self.ready()

    def drop_seal(self):
        """A seal ends with its server. This ends it in a server that stands in for the next one too."""
        for seal in self.runtime.glob("sublet-seal-*"):
            seal.unlink(missing_ok=True)

    def _http(self):
        xsrf = {"Cookie": "_xsrf=ab", "X-XSRFToken": "ab"}
        headers = {"Authorization": f"token {self.token}"} if self.token else xsrf
        return aiohttp.ClientSession(f"http://127.0.0.1:{self.server.port}{self.base_url}", headers=headers)

    async def request(self, method, path, body=None):
        async with self._http() as http, http.request(method, f"api/{path}", json=body) as response:
            response.raise_for_status()
            return await response.json() if response.status != 204 else None

    async def open(self, path="a.ipynb", kernel="python3"):
        session = {"path": path, "name": path, "type": "notebook", "kernel": {"name": kernel}}
        return (await self.request("POST", "sessions", session))["kernel"]["id"]

    async def close_all(self):
        """Shut down every kernel. For a save, this is a cheap stand-in for a restart."""
        kernels = await self.request("GET", "kernels")
        await asyncio.gather(*(self.request("DELETE", f"kernels/{kernel['id']}") for kernel in kernels))

    @asynccontextmanager
    async def tab(self, path="a.ipynb"):
        kernel = await self.open(path)
        async with self._http() as http, http.ws_connect(f"api/kernels/{kernel}/channels") as socket:
            yield Tab(socket)

    async def run(self, code, path="a.ipynb"):
        """Run a cell, and return what it printed."""
        async with self.tab(path) as tab:
            output = await tab.output(await tab.submit(code))
        await eventually(self._idle)
        return output

    async def busy(self):
        return (await jupyter.read_activity(self.server)).busy

    async def _idle(self):
        return not await self.busy()

    @asynccontextmanager
    async def terminal(self):
        name = (await self.request("POST", "terminals"))["name"]
        try:
            async with self._http() as http, http.ws_connect(f"terminals/websocket/{name}") as socket:

                async def type_in(line, until_prompt=False):
                    """Return once the terminal prints "ready" and, with `until_prompt`, the shell's next prompt.

                    The prompt is output too, so the terminal's activity time is final only once it has been printed.
                    """
                    awaited = r"ready\r\n.*[$#] $" if until_prompt else r"ready\r\n"
                    await socket.send_json(["stdin", line + "\n"])
                    seen = ""
                    while not re.search(awaited, seen.replace(line, ""), re.DOTALL):
                        seen += str((await socket.receive_json())[1])

                yield type_in
        finally:
            await self.request("DELETE", f"terminals/{name}")

    async def save(self, **overrides):
        defaults = {"save_id": "loan-1", "volumes": [str(self.home)], "policy": "Preserve", "marks": {}, "timeout": 120}
        return await jupyter.save(self.server, **defaults | {"roots": []} | overrides)

    async def exchange(self, marks=None, status="It holds 2 GPUs."):
        letter = {"status": status, "max_keep": timedelta(hours=8), "volumes": [str(self.home)]}
        return await jupyter.exchange(self.server, marks or {}, **letter)

    async def restore(self, path, notice="Sublet lent your GPUs."):
        return await jupyter.restore(self.server, str(path), notice=notice, timeout=120)

    def saves(self):
        return sorted(path.name for path in self.home.glob(".sublet/*"))


class Tab:
    def __init__(self, socket):
        self.socket = socket

    async def submit(self, code, kind="execute_request"):
        header = {"msg_id": uuid.uuid4().hex, "msg_type": kind, "session": "tab", "username": "", "version": "5.3"}
        content = {"code": code, "silent": False}
        await self.socket.send_json(
            {"channel": "shell", "header": header, "parent_header": {}, "metadata": {}, "content": content}
        )
        return header["msg_id"]

    async def output(self, request):
        text = ""
        while True:
            message = await self.socket.receive_json()
            content = message["content"]
            if message["parent_header"].get("msg_id") == request:
                if content.get("ename") == "UsageError":  # its text arrives as output
                    continue
                assert "traceback" not in content, "\n".join(content["traceback"])
                text += content.get("text", "")
                if content.get("execution_state") == "idle":
                    return text.strip()
