"""A real JupyterHub on loopback, and its administrator."""

import json
import os
import socket
import subprocess
import sys
import uuid
from contextlib import suppress
from urllib.parse import quote

import requests

from dev.paths import ROOT
from dev.waiting import wait_until
from sublet.hub import HubPod
from tests.pure.hub.spawner import pod_name
from tests.pure.jupyter.fast_start import FAST_START

HUB = f"{FAST_START}; from jupyterhub.app import main; main()"
SCOPES = {
    "sublet": ["admin:servers"],
    "stateless": ["servers"],
    "cannot-start": ["read:servers", "delete:servers", "admin:server_state"],
    "only-one": ["admin:servers!user=chosen"],
}


def token_of(service):
    return f"secret-of-{service}"


class RealHub:
    def __init__(self, folder, config=""):
        """`config` is Python, as in jupyterhub_config.py."""
        self.folder = folder
        (folder / "config.py").write_text(config)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/jupyter"

    def __enter__(self):
        hub = {
            "base_url": "/jupyter/",
            "ip": "127.0.0.1",
            "hub_port": self.port,
            "db_url": "sqlite://",
            "authenticator_class": "dummy",
            "spawner_class": "tests.pure.hub.spawner.FileSpawner",
            "proxy_class": "tests.pure.hub.spawner.NoProxy",
            "allow_named_servers": True,
            "activity_resolution": 0,
            # A client that waits for the answer to a start or a stop waits for as long as the test holds it up.
            "tornado_settings": {"slow_spawn_timeout": 600, "slow_stop_timeout": 600},
            "services": [{"name": name, "api_token": token_of(name)} for name in [*SCOPES, "admin"]],
            "load_roles": [{"name": name, "services": [name], "scopes": scopes} for name, scopes in SCOPES.items()]
            + [{"name": "admin", "services": ["admin"]}],
        }
        config = {"JupyterHub": hub, "Spawner": {"start_timeout": 600, "http_timeout": 600}}
        config["Authenticator"] = {"allow_all": True}
        (self.folder / "config.json").write_text(json.dumps(config))
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-c",
                    HUB,
                    "--config=config.json",
                ],
                cwd=self.folder,
                env={"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def wait(self):
        def answers():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            with suppress(requests.ConnectionError):
                return self.request("GET", "user")

        wait_until(answers, "JupyterHub")

    def request(self, method, path, body=None):
        with requests.Session() as session:
            session.trust_env = False
            headers = {"Authorization": f"token {token_of('admin')}"}
            answer = session.request(method, f"{self.url}/hub/api/{path}", json=body, headers=headers)
        assert answer.ok, answer.text
        return answer.json() if answer.content else None

    def add_user(self, name=None, **settings):
        name = name or f"user-{uuid.uuid4().hex[:8]}"
        self.request("POST", f"users/{quote(name)}", settings)
        return name

    def user(self, name):
        return self.request("GET", f"users/{quote(name)}?include_stopped_servers=1")

    def spawn(self, user, server="", **options):
        self.request("POST", f"users/{quote(user)}/servers/{quote(server)}", options)
        return self.pod(user, server)

    def pod(self, user, server=""):
        """Return the server's latest pod, as the operator would see it."""
        name = pod_name(user, server)
        return HubPod("hub", name, uuid.uuid4().hex, "127.0.0.1", user, server, self._spec(name)["token"])

    def port_of(self, pod):
        return self._spec(pod.name)["port"]

    def containers_of(self, pod):
        return [{"name": "notebook", "env": self._spec(pod.name)["env"]}]

    def _spec(self, name):
        return json.loads((self.folder / name / "pod.json").read_text())
