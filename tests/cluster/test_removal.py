"""Removing Sublet leaves no notebook gated, short of its GPUs or without its variables."""

import pytest

from dev import shell
from dev.demo.notebook import Notebook, gpus_of
from dev.paths import BIN, CHART, KUBECONFIG
from tests.cluster.helm import helm, uninstall
from tests.cluster.notebooks import lab, last_line, until_notebook
from tests.objects import GPU, pod, quota


@pytest.fixture
def reinstall(cluster, kubectl):
    """Installs Sublet again before the `kubectl` fixture cleans up, because that reads the operator's log."""
    yield
    cluster.up()


def lend(kubectl, **policy):
    kubectl.apply(quota(idleAfter="1h", **policy), *lab())
    until_notebook(kubectl, "Active")
    Notebook(kubectl).run("answer = 42")
    kubectl("annotate", "pod", "lab-0", "sublet.dev/lend=true")


@pytest.mark.parametrize("hook", ["pre-delete", pytest.param("post-delete", marks=pytest.mark.slow)])
def test_helm_uninstall_gives_everything_back(kubectl, reinstall, hook):
    if hook == "post-delete":
        helm("upgrade", "sublet", CHART, "--reuse-values", f"--set=uninstall.hook={hook}", "--wait")
    lend(kubectl)
    until_notebook(kubectl, "Lent", gpus=0)
    closed = quota("closed", maxGpus=1, selector={"matchLabels": {"team": "late"}})
    kubectl.apply(closed)
    kubectl.wait("the quota", lambda: kubectl.status("nbq", "closed"))
    kubectl.apply(*(pod(name, {GPU: 1}, {"team": "late"}, nodeSelector={"no": "node"}) for name in "ab"))
    kubectl.wait("a gate", lambda: "maxGpus" in str(kubectl.status("nbq", "closed")))

    uninstall()
    assert not any(each["spec"].get("schedulingGates") for each in kubectl.items("pods"))
    assert gpus_of(Notebook(kubectl).pod()) == 2
    assert last_line(kubectl, "print(answer)") == "42"
    assert kubectl.items("gpuloans") == []
    assert "do-not-disrupt" not in str(
        [each["metadata"].get("annotations") for each in kubectl.items("pods", "app=lab")]
    )
    assert kubectl.items("clusterrolebindings", "app.kubernetes.io/name=sublet") == []


@pytest.mark.slow
def test_release_all_starts_a_stopped_notebook_from_outside_the_cluster(kubectl, reinstall):
    lend(kubectl, action="Stop")
    kubectl.wait("the stop", lambda: kubectl.status("gpuloan", "statefulset-lab-0").get("step") == "Stopped")
    uninstall("--no-hooks")
    kubectl.wait(
        "the operator to go", lambda: not kubectl.items("pods", "app.kubernetes.io/name=sublet", everywhere=True)
    )

    path = {"PATH": f"{BIN}:{shell.search_path()}"}
    assert "No notebook is gated" in shell.run(BIN / "sublet", "release-all", f"--kubeconfig={KUBECONFIG}", env=path)
    assert gpus_of(Notebook(kubectl).pod()) == 2
    assert last_line(kubectl, "print(answer)") == "42"
