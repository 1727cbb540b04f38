"""Uses a notebook as a browser does: opens it by its path, and runs cells over a WebSocket."""

import json
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import websocket

from dev.console import DevError
from dev.demo.kubectl import Json, Kubectl

_TIMEOUT_SECONDS = 180


@dataclass(frozen=True)
class Notebook:
    kubectl: Kubectl
    selector: str = "app=lab"
    token: str = "change-me"
    path: str = "analysis.ipynb"
    base_url: str = ""

    def pod(self) -> Json | None:
        """Returns the notebook's pod if it is ready, and otherwise None."""
        for pod in self.kubectl.items("pods", self.selector):
            ready = any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", ()))
            if ready and "deletionTimestamp" not in pod["metadata"]:
                return pod
        return None

    def run(self, code: str) -> str:
        """Runs a cell, and returns what it printed."""
        output = ""
        with self._executing(code) as messages:
            for kind, content in messages:
                if kind == "error":
                    raise DevError(f"The cell failed: {content['ename']}: {content['evalue']}")
                output += content["text"] if kind == "stream" else ""
                if kind == "status" and content["execution_state"] == "idle":
                    break
        return output.strip()

    def start(self, code: str) -> None:
        """Starts a cell and disconnects without waiting for it, like a user who closes the tab."""
        with self._executing(code) as messages:
            next(kind for kind, _ in messages if kind == "execute_input")

    @contextmanager
    def _executing(self, code: str) -> Iterator[Iterator[tuple[str, Json]]]:
        pod = self.kubectl.wait("the notebook to be ready", self.pod)
        with self.kubectl.forwarded(f"pod/{pod['metadata']['name']}", 8888) as port:
            session = {"path": self.path, "name": self.path, "type": "notebook", "kernel": {"name": "python3"}}
            kernel = self.post(port, "/api/sessions", session)["kernel"]["id"]
            url = f"ws://127.0.0.1:{port}{self.base_url}/api/kernels/{kernel}/channels?token={self.token}"
            with closing(websocket.create_connection(url, _TIMEOUT_SECONDS, http_no_proxy=["*"])) as socket:
                header = {
                    "msg_id": uuid.uuid4().hex,
                    "msg_type": "execute_request",
                    "session": "demo",
                    "version": "5.3",
                }
                content = {"code": code, "silent": False, "allow_stdin": False}
                message = {
                    "header": header,
                    "parent_header": {},
                    "metadata": {},
                    "content": content,
                    "channel": "shell",
                }
                socket.send(json.dumps(message))
                received = (json.loads(text) for text in iter(socket.recv, ""))
                yield (
                    (answer["msg_type"], answer["content"])
                    for answer in received
                    if answer["parent_header"].get("msg_id") == header["msg_id"]
                )

    def post(self, port: int, path: str, body: Json) -> Any:
        headers = {"Authorization": f"token {self.token}", "Cookie": "_xsrf=ab", "X-XSRFToken": "ab"}
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}{self.base_url}{path}", json.dumps(body).encode(), headers
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=_TIMEOUT_SECONDS
        ) as answer:
            return json.load(answer)


def gpus_of(pod: Json) -> int:
    return sum(int(c["resources"].get("limits", {}).get("nvidia.com/gpu", 0)) for c in pod["spec"]["containers"])
