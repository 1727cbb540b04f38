"""Times a job on the local cluster from submission until its pods run, both with free GPUs and with a loan."""

import statistics
import threading
import time

import yaml

from dev import cluster
from dev.demo.kubectl import Json, Kubectl
from dev.demo.notebook import Notebook
from dev.demo.story import EXAMPLES
from dev.paths import KUBECONFIG
from sublet.api import GpuLoan, GpuTrainingJob
from sublet.api.base import Resource
from sublet.client import Client
from sublet.client._kube.http import path_of
from sublet.client._kube.informer import Informer

ROUNDS = 3
_STEPS = {
    "Saving": "the save begins",
    "Saved": "the variables are saved",
    "Restarting": "the notebook is told to stop",
    "Starting": "the job is admitted",
    "Running": "its pods are running",
}


def _once(kubectl: Kubectl) -> dict[str, float]:
    client, times, running = Client(kubectl.namespace, kubeconfig=KUBECONFIG), dict[str, float](), threading.Event()

    def see(raw: Json) -> None:
        step = raw.get("status", {}).get("step") or raw.get("status", {}).get("phase")
        times.setdefault(step, time.perf_counter())
        if step == "Running":
            running.set()

    kinds: tuple[type[Resource], ...] = (GpuLoan, GpuTrainingJob)
    mirrors: list[Informer[None]] = [
        Informer(client.api, path_of(kind, kubectl.namespace), see, lambda: None) for kind in kinds
    ]
    kubectl.wait("the watches", lambda: all(mirror.synced for mirror in mirrors))
    began, command = time.perf_counter(), ["sh", "-c", "trap 'exit 0' TERM; sleep 600 & wait"]
    job = client.submit(image="sublet/busybox:dev", command=command, framework="plain", workers=2, gpus=2, keep=False)
    kubectl.wait("the job to run", running.is_set)
    for mirror in mirrors:
        mirror.stop()
    job.delete()
    kubectl.wait("its pods to go", lambda: not kubectl.items("pods", "sublet.dev/job"))
    return {step: times[step] - began for step in _STEPS if step in times}


def report() -> None:
    was_up, kubectl = cluster.is_up(), Kubectl("sublet-bench")
    cluster.up()
    try:
        kubectl("delete", "namespace", "sublet-demo", kubectl.namespace, "--ignore-not-found")
        kubectl("create", "namespace", kubectl.namespace)
        free, lent = [_once(kubectl) for _ in range(ROUNDS)], []
        (quota,) = yaml.safe_load_all((EXAMPLES / "quota.yaml").read_text())
        kubectl.apply(quota | {"spec": {"idleAfter": "10s"}})
        kubectl("apply", "-f", EXAMPLES / "notebook.yaml")
        Notebook(kubectl).run("import numpy; data = numpy.random.default_rng(0).random(12_500_000)")
        for _ in range(ROUNDS):
            kubectl.wait(
                "an idle notebook", lambda: kubectl.status("nbq", "notebooks").get("gpus", {}).get("idle") == 2
            )
            lent.append(_once(kubectl))
    finally:
        kubectl("delete", "namespace", kubectl.namespace, "--wait=false")
        if not was_up:
            cluster.down()
    print(f"{f'Seconds from submission, medians of {ROUNDS}':<40}  free GPUs  a loan, with 100 MB of variables")
    for step, meaning in _STEPS.items():
        cells = [
            f"{statistics.median(run[step] for run in runs):.1f}" if step in runs[0] else "" for runs in (free, lent)
        ]
        print(f"  {meaning:<38}{cells[0]:>11}{cells[1]:>8}")
