"""Upgrades, removal and the operator's death, with real workers and real variables."""

import os
import signal
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from dev.demo.notebook import Notebook
from dev.paths import CHART, KUBECONFIG
from sublet.api import GpuLoan
from sublet.client import Client
from sublet.client._kube.http import path_of
from sublet.client._kube.informer import Informer
from tests.cluster.helm import helm, uninstall
from tests.cluster.notebooks import borrower, lab, last_line, until_notebook, until_whole
from tests.objects import quota, until_job, workers

OPERATOR = "app.kubernetes.io/name=sublet"


@pytest.fixture
def two_replicas(cluster, kubectl):
    helm("upgrade", "sublet", CHART, "--reuse-values", "--force-conflicts", "--wait", "--set=replicas=2")
    yield
    cluster.up()


def test_an_upgrade_restarts_no_worker_and_renews_the_crds_and_removal_deletes_no_job(kubectl, system, two_replicas):
    def pods():
        return [(each["metadata"]["uid"], each["status"]["phase"]) for each in workers(kubectl)]

    kubectl.apply(borrower())
    until_job(kubectl, phase="Running")
    before, crd = pods(), "gpuloans.sublet.dev"
    field = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/lentOn"
    # Removing a field makes the CRD look like an older version.
    system("patch", "crd", crd, "--type=json", "-p", f'[{{"op": "remove", "path": "{field}"}}]')
    leader = system.get("lease", "sublet")["spec"]["holderIdentity"]
    helm("upgrade", "sublet", CHART, "--reuse-values", "--force-conflicts", "--wait", "--set=logFormat=json")
    assert "lentOn" in str(system.get("crd", crd)["spec"])
    system.wait(
        "a new leader", lambda: system.get("lease", "sublet")["spec"].get("holderIdentity") not in (leader, None)
    )
    kubectl.apply(borrower("next"))
    until_job(kubectl, "next", phase="Queued")
    assert (pods(), kubectl.status("gtj", "train")["restarts"]) == (before, 0)

    uninstall()
    assert (pods(), len(kubectl.items("gtj"))) == (before, 2)
    # Deletion finishes without the operator, because the jobs have no finalizer of Sublet's.
    kubectl("delete", "gtj", "--all", "--cascade=foreground", "--timeout=2m")


def processes_of(pod):
    """Yields the ids of a pod's processes, which run on this machine in a cgroup named after the container's id."""
    container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if container in (process / "cgroup").read_text():
                yield int(process.name)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_variables_survive_kill_9_at_each_step_of_a_loan_and_its_return(kubectl, system):
    killed, armed, done = [], [], threading.Event()

    def see(loan):
        status = loan.get("status", {})
        step = status.get("step"), status.get("move", {}).get("toGpus")
        if step[1] is not None and step not in killed and armed:
            killed.append(step)
            for pid in armed.pop():
                os.kill(pid, signal.SIGKILL)

    def rearm():
        """Replaces the operator's pod after each kill, which is faster than the kubelet's back-off between restarts."""
        while not done.wait(0.1):
            if not armed:
                system("delete", "pods", "--selector", OPERATOR, "--force")
                ready = lambda: [p for p in system.items("pods", OPERATOR) if p["status"]["phase"] == "Running"]  # noqa: E731
                armed.append(list(processes_of(system.wait("the operator", ready)[0])))

    kubectl.apply(quota(idleAfter="3s"), *lab())
    Notebook(kubectl).run("import numpy; answer = numpy.arange(5_000_000)")
    until_notebook(kubectl, "Idle")
    armed.append(list(processes_of(system.items("pods", OPERATOR)[0])))
    mirror = Informer(Client(kubeconfig=KUBECONFIG).api, path_of(GpuLoan, kubectl.namespace), see, lambda: None)
    (thread := threading.Thread(target=rearm)).start()
    try:
        kubectl.apply(borrower())
        until_job(kubectl, phase="Running", timeout=400)
        until_notebook(kubectl, "Lent", gpus=0)
        kubectl("delete", "gtj", "train")
        kubectl.wait("the return to begin", lambda: ("Restarting", 2) in killed)
        until_whole(kubectl)
    finally:
        mirror.stop()
        done.set()
        thread.join()
    assert set(killed) == {(step, gpus) for step in ("Saving", "Saved", "Restarting", "Restoring") for gpus in (0, 2)}
    assert last_line(kubectl, "print(answer.sum())") == "12499997500000"
