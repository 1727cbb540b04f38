"""The operator as a process on loopback, with the chart's service account and webhook configuration."""

import json
import signal
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import yaml

from dev.console import DevError, tail
from dev.control_plane import ControlPlane, reserve_ports
from dev.demo.kubectl import Json, Kubectl
from dev.generate import CRDS, INSTALL, NAMESPACE


class Operator:
    """One operator process. With `install=False` it is an extra replica, whose webhook the API server never calls."""

    def __init__(self, plane: ControlPlane, directory: Path, *, install: bool = True) -> None:
        self.kubectl, self._plane = Kubectl(NAMESPACE, plane.kubeconfig), plane
        self.log = directory / "operator.log"
        self.kubeconfig = directory / "operator.kubeconfig"
        self.config = directory / "config.yaml"
        self.config.write_text("{}")
        self.health_port, self.metrics_port, self.webhook_port = reserve_ports(3)
        self.flags: dict[str, object] = {}
        if install:
            self.kubectl("apply", f"--filename={CRDS}")
            self.install(INSTALL.read_text())
        self.connect_to(plane.server)

    def install(self, manifests: str) -> None:
        documents = [each for each in yaml.safe_load_all(manifests) if each and each["kind"] != "Deployment"]
        for document in documents:
            for webhook in document.get("webhooks", ()):
                webhook["clientConfig"] = {"url": f"https://127.0.0.1:{self.webhook_port}/mutate"}
        self.kubectl("apply", "--filename=-", "--namespace=", stdin="\n".join(map(json.dumps, documents)))
        self.kubectl("wait", "--for=condition=Established", "crd", "--all")

    def connect_to(self, server: str, *token_options: str) -> None:
        """Writes the operator's kubeconfig for `server`, with a new service account token."""
        config = yaml.safe_load(self._plane.kubeconfig.read_text())
        token = self.kubectl("create", "token", "sublet", "--duration=2h", *token_options).strip()
        config["users"][0]["user"], config["clusters"][0]["cluster"]["server"] = {"token": token}, server
        self.kubeconfig.write_text(json.dumps(config))

    def start(self) -> None:
        options = {
            "kubeconfig": self.kubeconfig,
            "config": self.config,
            "policy": f"{NAMESPACE}/sublet-policy",
            "metrics-port": self.metrics_port,
            "health-port": self.health_port,
            "webhook-port": self.webhook_port,
            "webhook-configuration": "sublet",
        } | self.flags
        command = [sys.executable, "-m", "sublet", "operator", *(f"--{k}={v}" for k, v in options.items())]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        self.kubectl.wait("the operator to be ready", self._ready)

    def reconfigure(self, **config: object) -> None:
        self.stop()
        self.config.write_text(json.dumps(config))
        self.start()

    def set_policy(self, policy: Json | str) -> None:
        text = policy if isinstance(policy, str) else json.dumps(policy)
        self.kubectl("patch", "configmap", "sublet-policy", "--patch", json.dumps({"data": {"policy.yaml": text}}))

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait(60)

    def metric(self, prefix: str) -> float:
        """Returns the sum of the operator's metric samples whose lines start with `prefix`."""
        with closing(HTTPConnection("127.0.0.1", self.metrics_port, timeout=60)) as connection:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(prefix))

    def _ready(self) -> bool:
        """Whether the wait for a start is over: the webhook listens, or a test has killed the operator on purpose."""
        if self.process.poll() not in (None, -signal.SIGKILL):
            raise DevError(f"The operator exited. {tail(self.log)}")
        with socket.socket() as probe:
            return self.process.poll() is not None or probe.connect_ex(("127.0.0.1", self.webhook_port)) == 0
