"""Times the `sublet` command and kubectl against a real API server, with one job and then with 1,000 nodes."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from json import dumps
from pathlib import Path

from dev import tools
from dev.control_plane import ControlPlane
from dev.demo.kubectl import Kubectl
from dev.paths import LOCAL, ROOT
from sublet.client import Client
from sublet.dashboard.view import view
from sublet.views.fetch import fetch_state

ROUNDS = 9
NODES, PODS_PER_NODE = 1000, 3
_GPU = "nvidia.com/gpu"


def report() -> None:
    with tempfile.TemporaryDirectory(prefix="bench-", dir=LOCAL) as folder, ControlPlane(Path(folder)) as plane:
        kubectl = Kubectl("default", plane.kubeconfig)
        kubectl("apply", "-f", ROOT / "crds")
        kubectl("wait", "--for=condition=Established", "crd", "--all")
        kubectl("apply", "-f", ROOT / "manifests/examples/gpu-check.yaml")

        def run(line: str) -> None:
            name, *words = line.split()
            program = tools.path(name) if name == "kubectl" else Path(sys.executable).with_name(name)
            env = os.environ | {"KUBECONFIG": str(plane.kubeconfig), "KUBECACHEDIR": f"{folder}/cache"}
            # Let Python cache bytecode, because an installed `sublet` has it too.
            env |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}
            subprocess.run([program, *words], env=env, check=True, stdout=subprocess.DEVNULL)

        print(f"{'One job':<40}{'median':>8}  range of {ROUNDS}")
        for line in ("python -c pass", "sublet --version", "sublet --help", "sublet jobs", "kubectl get gtj"):
            _show(line, partial(run, line))
        client = Client(kubeconfig=plane.kubeconfig)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(partial(_add_node, client), range(NODES)))
        print(f"{NODES:,} nodes and {NODES * PODS_PER_NODE:,} pods with GPUs")
        for line in ("sublet top", "kubectl get nodes,pods -A -o json"):
            _show(line, partial(run, line))
        facts = fetch_state(client.api, None, "default")
        _show("the dashboard's state, after a change", lambda: dumps(view(facts, datetime.now(UTC))))


def _add_node(client: Client, number: int) -> None:
    node = f"node-{number}"
    client.api.create("/api/v1/nodes", {"metadata": {"name": node}, "status": {"capacity": {_GPU: "8", "pods": "110"}}})
    container = {"name": "main", "image": "none", "resources": {"limits": {_GPU: "2"}}}
    for index in range(PODS_PER_NODE):
        pod = {"metadata": {"name": f"{node}-{index}"}, "spec": {"nodeName": node, "containers": [container]}}
        client.api.create("/api/v1/namespaces/default/pods", pod)


def _show(name: str, work: Callable[[], object]) -> None:
    work()  # This untimed run warms the caches, as they are in everyday use.
    seconds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    print(f"  {name:<38}{statistics.median(seconds):>6.2f} s  {min(seconds):.2f} to {max(seconds):.2f} s")
