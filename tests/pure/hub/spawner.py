"""Runs inside the tests' JupyterHub. It keeps the same record as KubeSpawner, with files in place of pods."""

import asyncio
import hashlib
import json
import os
import sys
from pathlib import Path

from jupyterhub.proxy import Proxy
from jupyterhub.spawner import SimpleLocalProcessSpawner
from jupyterhub.utils import random_port
from tornado import web

from tests.pure.jupyter.fast_start import FAST_START


def pod_name(user, server):
    return "jupyter-" + hashlib.sha256(f"{user}/{server}".encode()).hexdigest()[:12]


class Alive(web.RequestHandler):
    def get(self):
        self.finish()


class FileSpawner(SimpleLocalProcessSpawner):
    """The option `lab` starts a real Jupyter server. `hold` waits and `fail` fails while the file it names exists."""

    listener = None

    @property
    def folder(self):
        return Path.cwd() / pod_name(self.user.name, self.name)

    def get_state(self):
        return super().get_state() | {"namespace": "hub", "pod_name": self.folder.name}

    async def start(self):
        if os.path.exists(self.user_options.get("fail", "")):  # noqa: ASYNC240
            raise RuntimeError("no room")
        await self._held()
        self.folder.mkdir(exist_ok=True)
        if self.user_options.get("lab"):
            self.home_dir = str(self.folder)
            program = f"{FAST_START}; from jupyterhub.singleuser import main; main()"
            self.cmd = [sys.executable, "-c", program, "--allow-root"]
            self.environment = {"PATH": os.environ["PATH"], "JUPYTERHUB_SINGLEUSER_APP": "jupyter_server"}
            self.environment["JUPYTERHUB_ACTIVITY_INTERVAL"] = "1"
            await super().start()
        else:
            self.port = random_port()
            self.listener = web.Application([(".*", Alive)]).listen(self.port, "127.0.0.1")
        env = [
            {"name": name, "value": value} for name, value in self.get_env().items() if name.startswith("JUPYTERHUB")
        ]
        (self.folder / "pod.json").write_text(json.dumps({"token": self.api_token, "port": self.port, "env": env}))
        return "127.0.0.1", self.port

    async def poll(self):
        return None if self.listener else await super().poll()

    async def stop(self, now=False):
        await self._held()
        if self.listener:
            self.listener.stop()
            self.listener = None
        else:
            await super().stop(now)

    async def _held(self):
        while os.path.exists(self.user_options.get("hold", "")):  # noqa: ASYNC110, ASYNC240
            await asyncio.sleep(0.05)


class NoProxy(Proxy):
    """A proxy that does nothing. Sublet connects directly to the Hub and to pods."""

    should_start = False

    def __init__(self, **options):
        super().__init__(**options)
        self.routes = {}

    async def add_route(self, routespec, target, data):
        self.routes[routespec] = {"routespec": routespec, "target": target, "data": data}

    async def delete_route(self, routespec):
        self.routes.pop(routespec, None)

    async def get_all_routes(self):
        return dict(self.routes)
