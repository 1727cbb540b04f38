from sublet.api import GpuLoan, NotebookGpuQuota
from sublet.cluster.cache import Cache
from sublet.cluster.kinds import ConfigMap
from sublet.notebooks.discovery import find_notebooks
from sublet.notebooks.eligibility.user_requests import UserRequests
from sublet.notebooks.snapshot import NotebookSnapshot
from sublet.notebooks.view import NotebookView
from tests.objects import GPU
from tests.pure.planner.build import at


def raw_pod(name="lab-0", gpus=2, owner=("StatefulSet", "lab"), started=0, metadata=None, **spec):
    reference = owner and {"apiVersion": "apps/v1", "kind": owner[0], "name": owner[1], "uid": "o", "controller": True}
    container = {
        "name": "jupyter",
        "resources": {side: {GPU: str(gpus)} for side in ("limits", "requests")} if gpus else {},
        "volumeMounts": [{"name": "home", "mountPath": "/home/jovyan"}],
    }
    volumes = [{"name": "home", "persistentVolumeClaim": {"claimName": "home"}}]
    running = [{"name": "jupyter", "state": {"running": {"startedAt": at(started)}}}] if started is not None else []
    return {
        "metadata": {
            "namespace": "team",
            "name": name,
            "uid": name,
            "resourceVersion": "1",
            "creationTimestamp": at(0),
            "labels": {"sublet.dev/notebook": "true", "pod-template-hash": "abc"},
            "ownerReferences": [reference] if reference else [],
        }
        | (metadata or {}),
        "spec": {"nodeName": "node1", "containers": [container], "volumes": volumes} | spec,
        "status": {"phase": "Running", "podIP": "10.0.0.1", "containerStatuses": running},
    }


def shrunk_pod(claim=False, **fields):
    annotations = {"sublet.dev/gpus-requested": "2"} | ({"sublet.dev/claim": "true"} if claim else {})
    return raw_pod(gpus=0, metadata={"annotations": annotations} | fields.pop("metadata", {}), **fields)


def loan(**status):
    return GpuLoan.model_validate(
        {
            "metadata": {"namespace": "team", "name": "statefulset-lab-0", "uid": "loan"},
            "spec": {"ownerKind": "StatefulSet", "ownerName": "lab", "ordinal": 0, "gpuResource": GPU},
            "status": {"podName": "lab-0", "podUid": "lab-0", "gpusRequested": 2, "since": at(0)} | status,
        }
    )


def cache_of(*pods, record=None, policies=({},), admin=""):
    cache = Cache(("system", "policy"))
    cache.policy_source.put(ConfigMap(data={"policy.yaml": admin}))
    for pod in pods:
        cache.pods.observe("ADDED", pod)
    for index, policy in enumerate(policies):
        metadata = {"namespace": "team", "name": f"q{index}", "uid": f"q{index}", "creationTimestamp": at(index)}
        cache.notebook_quotas.put(NotebookGpuQuota.model_validate({"metadata": metadata, "spec": policy}))
    if record:
        cache.loans.put(record)
    return cache


def notebook(*pods, record=None, **policy):
    (found,) = find_notebooks(cache_of(*pods, record=record, policies=[policy]))
    return found


def add_to_snapshot(builder, subject, assessment, claim=False):
    NotebookSnapshot(builder, NotebookView(subject, None, UserRequests(claim=claim), assessment)).add({})
