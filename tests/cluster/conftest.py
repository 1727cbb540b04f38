"""The local cluster: real kubelets, and the operator as the chart installs it."""

import uuid

import pytest
import yaml

from dev import cluster as local_cluster
from dev.demo.kubectl import Kubectl
from tests.cluster import packaging
from tests.command import Sublet


@pytest.fixture(scope="session")
def cluster():
    """Starts the cluster, and stops it after the tests unless it was already running."""
    was_up = local_cluster.is_up()
    try:
        local_cluster.up()
        # The notebook that `make demo` leaves running holds two GPUs.
        Kubectl("default")("delete", "namespace", "sublet-demo", "--ignore-not-found")
        yield local_cluster
    finally:
        if not was_up:
            local_cluster.down()


@pytest.fixture
def system(cluster):
    return Kubectl("sublet-system")


@pytest.fixture
def kubectl(system):
    kubectl = Kubectl(f"test-{uuid.uuid4().hex[:8]}")
    kubectl("create", "namespace", kubectl.namespace)
    kubectl.wait("its service account", lambda: kubectl.get("serviceaccount", "default"))
    yield kubectl
    kubectl("delete", "gtj,nbq,statefulsets,deployments,replicasets", "--all", "--wait=false")
    kubectl("delete", "pods", "--all", "--grace-period=1")
    kubectl("delete", "namespace", kubectl.namespace, "--wait=false")
    log = system("logs", "deployment/sublet")
    print("\n".join(line for line in log.splitlines() if kubectl.namespace in line))
    assert "\nTraceback" not in log


@pytest.fixture
def sublet(kubectl):
    return Sublet(kubectl.kubeconfig, kubectl.namespace)


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    return packaging.repository(tmp_path_factory.mktemp("repository"))


@pytest.fixture(scope="session")
def wheel(repository, tmp_path_factory):
    return packaging.wheel(repository, tmp_path_factory.mktemp("dist"))


@pytest.fixture
def researcher(kubectl, tmp_path):
    """The command, for a user who has only the role `edit` in the test's namespace."""
    kubectl("create", "serviceaccount", "researcher")
    kubectl(
        "create", "rolebinding", "researcher", "--clusterrole=edit", f"--serviceaccount={kubectl.namespace}:researcher"
    )
    config = yaml.safe_load(kubectl.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": kubectl("create", "token", "researcher").strip()}
    config["contexts"][0]["context"]["namespace"] = kubectl.namespace
    (file := tmp_path / "researcher.kubeconfig").write_text(yaml.safe_dump(config))
    return Sublet(file)
