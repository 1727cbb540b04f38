"""Finding the StatefulSet of a Kubeflow Notebook that has no pod."""

from types import SimpleNamespace

from sublet.notebooks.owners.base import Identity
from sublet.notebooks.owners.kubeflow import KubeflowOwner


def stateful_set(name, notebook):
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "Notebook", "name": notebook, "uid": notebook, "controller": True}
    template = {"metadata": {"labels": {}}, "spec": {"containers": [{"name": "main", "image": notebook}]}}
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": name, "namespace": "team", "uid": name, "ownerReferences": [owner]},
        "spec": {"template": template},
    }


async def test_a_stopped_notebooks_next_pod_comes_from_its_stateful_set_whatever_that_is_called():
    stored = {"nb-other": stateful_set("nb-other", "other"), "nb-x7k2p": stateful_set("nb-x7k2p", "lab")}

    class Client:
        async def select(self, kind, namespace):
            return list(stored.values())

        async def get(self, kind, namespace, name):
            return stored[name]

    owner = KubeflowOwner(SimpleNamespace(client=Client()), "team", Identity("Notebook", "lab"))
    pod = await owner.next_pod(None, "nvidia.com/gpu")
    assert pod["spec"]["containers"][0]["image"] == "lab"
    assert pod["metadata"]["labels"]["statefulset.kubernetes.io/pod-name"] == "nb-x7k2p-0"
