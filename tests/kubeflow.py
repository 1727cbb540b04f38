"""A stand-in for Kubeflow's v1 notebook controller, written from its source. Sublet has not run against the real one.

It keeps a StatefulSet for each Notebook. It makes no Service or Istio route, writes no status, and does not cull.
"""

import copy
import json
import threading

from dev.console import DevError

STOPPED = "kubeflow-resource-stopped"
NOTEBOOKS = "notebooks.kubeflow.org"
_HOME = "/home/jovyan"
_POLL_SECONDS = 1

CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": NOTEBOOKS},
    "spec": {
        "group": "kubeflow.org",
        "scope": "Namespaced",
        "names": {"kind": "Notebook", "plural": "notebooks", "singular": "notebook"},
        "versions": [
            {
                "name": version,
                "served": True,
                "storage": version == "v1",
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
            for version in ("v1", "v1beta1")
        ],
    },
}


def notebook(name, gpus=2, claim=None):
    """Returns a Notebook whose Jupyter serves under NB_PREFIX with no token, as in Kubeflow's images.

    `claim` names its home volume.
    """
    serve = (
        'exec jupyter lab --notebook-dir="$HOME" --ip=0.0.0.0 --port=8888 --no-browser --ServerApp.token=""'
        ' --ServerApp.password="" --ServerApp.allow_origin="*" --ServerApp.allow_remote_access=True'
        ' --ServerApp.base_url="$NB_PREFIX"'
    )
    container = {
        "name": name,
        "image": "sublet/notebook:dev",
        "command": ["sh", "-c", f"JUPYTER_RUNTIME_DIR=/tmp/runtime {serve}"],
        "resources": {"limits": {"nvidia.com/gpu": str(gpus)} if gpus else {}},
    }
    pod = {"containers": [container]}
    if claim:
        container["volumeMounts"] = [{"name": "home", "mountPath": _HOME}]
        pod["volumes"] = [{"name": "home", "persistentVolumeClaim": {"claimName": claim}}]
    metadata = {"name": name, "labels": {"app": name}}
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": "Notebook",
        "metadata": metadata,
        "spec": {"template": {"spec": pod}},
    }


class KubeflowController:
    """Runs the stand-in controller during a `with` block.

    Entering installs the CRD, which stays installed. Leaving deletes the namespace's Notebooks.
    """

    def __init__(self, kubectl):
        self._kubectl = kubectl
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._settled = {}
        self._failure = None

    def __enter__(self):
        self._kubectl.apply(CRD)
        self._kubectl("wait", "--for=condition=Established", "--timeout=120s", "crd", NOTEBOOKS)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        self._kubectl("delete", NOTEBOOKS, "--all", "--wait=false")
        if self._failure:
            raise self._failure

    def _run(self):
        while not self._stop.wait(_POLL_SECONDS):
            try:
                found = self._kubectl.items(f"{NOTEBOOKS},statefulsets")
                sets = {each["metadata"]["name"]: each for each in found if each["kind"] == "StatefulSet"}
                for each in found:
                    if each["kind"] == "Notebook" and "deletionTimestamp" not in each["metadata"]:
                        self._reconcile(each, sets.get(each["metadata"]["name"]))
                self._failure = None
            except DevError as error:
                self._failure = None if "(Conflict)" in str(error) else error
            except Exception as error:
                self._failure = error
                return

    def _reconcile(self, notebook, existing):
        wanted = _stateful_set(notebook)
        name = wanted["metadata"]["name"]
        if existing and self._settled.get(name) == (wanted, _controlled(existing)):
            return
        updated = wanted
        if existing:
            # The pod's labels and annotations are copied only when the StatefulSet is created.
            updated = copy.deepcopy(existing)
            updated["metadata"] |= {"labels": {}, "annotations": {}}
            updated["spec"]["replicas"] = wanted["spec"]["replicas"]
            updated["spec"]["template"]["spec"] = wanted["spec"]["template"]["spec"]
        written = self._kubectl("replace" if existing else "create", "-f", "-", "-o", "json", stdin=json.dumps(updated))
        self._settled[name] = wanted, _controlled(json.loads(written))


def _controlled(stateful_set):
    metadata = stateful_set["metadata"]
    return metadata.get("labels"), metadata.get("annotations"), stateful_set["spec"]


def _stateful_set(notebook):
    metadata = notebook["metadata"]
    name, annotations = metadata["name"], metadata.get("annotations", {})
    pod = copy.deepcopy(notebook["spec"]["template"]["spec"])
    pod.setdefault("securityContext", {"fsGroup": 100})
    container = pod["containers"][0]
    container.setdefault("workingDir", _HOME)
    container.setdefault("ports", [{"name": "notebook-port", "containerPort": 8888, "protocol": "TCP"}])
    if all(variable["name"] != "NB_PREFIX" for variable in container.setdefault("env", [])):
        container["env"].append({"name": "NB_PREFIX", "value": f"/notebook/{metadata['namespace']}/{name}"})
    pod_metadata = {
        "labels": {"statefulset": name, "notebook-name": name} | metadata.get("labels", {}),
        "annotations": {
            key: text for key, text in annotations.items() if "kubectl" not in key and "notebook" not in key
        },
    }
    owner = {"apiVersion": "kubeflow.org/v1beta1", "kind": "Notebook", "name": name, "uid": metadata["uid"]}
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": name, "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}]},
        "spec": {
            "replicas": 0 if STOPPED in annotations else 1,
            "selector": {"matchLabels": {"statefulset": name}},
            "template": {"metadata": pod_metadata, "spec": pod},
        },
    }
