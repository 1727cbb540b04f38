"""A real JupyterHub with KubeSpawner in the local cluster, and its users."""

import json
import secrets
import uuid
from contextlib import closing, contextmanager
from urllib.parse import quote

import requests
import websocket

from dev import shell
from dev.paths import BIN, CHART, KUBECONFIG, ROOT

SERVERS = "component=singleuser-server"
_SECONDS = 180


class JupyterHub:
    def __init__(self, kubectl):
        self.kubectl = kubectl
        self.tokens = {"sublet": secrets.token_hex(16), "admin": secrets.token_hex(16)}

    def install(self):
        self.kubectl.apply(_secret("hub", self.tokens))
        self.kubectl("apply", "-f", ROOT / "dev/hub/hub.yaml")

    def wait(self):
        self.kubectl.wait("the Hub", lambda: self.kubectl.status("deployment", "hub").get("readyReplicas"))

    @contextmanager
    def known_to_sublet(self, system):
        name = self.kubectl.namespace
        entry = {"namespace": name, "url": f"http://hub.{name}:8081", "tokenSecret": {"name": name, "key": "token"}}
        system.apply(_secret(name, {"token": self.tokens["sublet"]}))
        try:
            _set_hubs(system, [entry])
            yield
        finally:
            _set_hubs(system, [])
            system("delete", "secret", name)

    def request(self, method, path, body=None, token=None):
        """Sends a request to the Hub with `token`, or by default as the administrator."""
        with self.kubectl.forwarded("service/hub", 8081) as port:
            return _send(method, f"http://127.0.0.1:{port}{path}", body, token or self.tokens["admin"])

    def stop_all(self):
        def none_left():
            for user in self.request("GET", "/hub/api/users?state=active"):
                for name in user["servers"]:
                    self.request("DELETE", f"/hub/api/users/{quote(user['name'])}/servers/{name}")
            return not self.kubectl.items("pods", SERVERS)

        self.kubectl.wait("every server to stop", none_left)


class Server:
    """A new user, and one server of theirs."""

    def __init__(self, hub, user, name=""):
        self.hub, self.user, self.name = hub, user, name
        self._api = f"/hub/api/users/{quote(user)}"
        hub.request("POST", self._api)
        self.token = hub.request("POST", f"{self._api}/tokens")["token"]

    def record(self):
        return self._request("GET", f"{self._api}?include_stopped_servers=1")["servers"][self.name]

    def start(self, **options):
        self._request("POST", f"{self._api}/servers/{self.name}", options)
        self.until_ready()

    def start_from_form(self, **fields):
        """Logs in and fills in the Hub's form, as a browser does."""
        with self.hub.kubectl.forwarded("service/hub", 8000) as port, requests.Session() as browser:
            browser.trust_env = False
            for page, form in (("login?next=/hub/home", {"username": self.user, "password": "any"}), ("spawn", fields)):
                url = f"http://127.0.0.1:{port}/hub/{page}"
                browser.get(url, timeout=_SECONDS).raise_for_status()
                browser.post(url, form | {"_xsrf": browser.cookies["_xsrf"]}, timeout=_SECONDS).raise_for_status()
        self.until_ready()

    def until_ready(self):
        def ready():
            record = self.record()
            return record["ready"] and record

        return self.hub.kubectl.wait(f"the Hub to have {self.user}'s server ready", ready)

    def pod(self):
        """Returns the pod that the Hub lists for this server, or an empty dict."""
        name = self.hub.request("GET", f"{self._api}/servers/{self.name}")["state"].get("pod_name")
        return self.hub.kubectl.get("pod", name) if name else {}

    def run(self, code, path="a.ipynb"):
        """Runs a cell through the Hub's proxy, and returns what it printed."""
        base_url = self.until_ready()["url"]
        session = {"path": path, "name": path, "type": "notebook", "kernel": {"name": "python3"}}
        options = {"header": {"Authorization": f"token {self.token}"}, "http_no_proxy": ["*"]}
        with self.hub.kubectl.forwarded("service/hub", 8000) as port:
            api = f"127.0.0.1:{port}{base_url}api"
            kernel = _send("POST", f"http://{api}/sessions", session, self.token)["kernel"]["id"]
            url = f"ws://{api}/kernels/{kernel}/channels"
            with closing(websocket.create_connection(url, _SECONDS, **options)) as socket:
                return _execute(socket, code)

    def _request(self, method, path, body=None):
        return self.hub.request(method, path, body, self.token)


def _send(method, url, body, token):
    with requests.Session() as session:
        session.trust_env = False
        answer = session.request(method, url, json=body, headers={"Authorization": f"token {token}"}, timeout=_SECONDS)
    assert answer.ok, f"{method} {url}: {answer.status_code} {answer.text[:300]}"
    return answer.json() if answer.content else None


def _execute(socket, code):
    header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "session": "tab", "version": "5.3"}
    content = {"code": code, "silent": False, "allow_stdin": False}
    socket.send(
        json.dumps({"channel": "shell", "header": header, "parent_header": {}, "metadata": {}, "content": content})
    )
    output = ""
    while True:
        message = json.loads(socket.recv())
        if message["parent_header"].get("msg_id") == header["msg_id"]:
            assert message["msg_type"] != "error", message["content"]
            output += message["content"].get("text", "")
            if message["content"].get("execution_state") == "idle":
                return output.strip()


def _secret(name, values):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values}


def _set_hubs(system, hubs):
    shell.run(
        *(BIN / "helm", f"--kubeconfig={KUBECONFIG}", f"--namespace={system.namespace}"),
        *("upgrade", "sublet", CHART, "--reuse-values", "--wait", "--force-conflicts"),
        f"--set-json=jupyterhub={json.dumps(hubs)}",
    )
