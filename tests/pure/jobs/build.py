"""Jobs and their gangs, in the states that kubelets report."""

import json

from sublet.api import GpuTrainingJob
from sublet.cluster.kinds import Node
from sublet.cluster.pod import Pod
from sublet.jobs.builder.object_names import pod_name
from sublet.jobs.lifecycle.gang_state import Gang
from sublet.jobs.lifecycle.state_machine import advance
from tests.objects import job
from tests.pure.planner.build import at

RUNNING = {"running": {}}
GONE = None


def exited(code, when=50, reason="", **report):
    message = json.dumps({"sublet": 1} | report) if report else ""
    return {"terminated": {"exitCode": code, "reason": reason, "finishedAt": at(when), "message": message}}


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


def down(since=0, **spec):
    """A node that is not ready. `since` is by its own clock."""
    ready = {"type": "Ready", "status": "False", "lastTransitionTime": at(since)}
    return Node.model_validate({"spec": spec, "status": {"conditions": [ready]}})


def gang_of(*workers, status=None, nodes=None, seen=0, **spec):
    """A running job with worker N on nodeN, as the operator has seen it since `seen`.

    A worker is its trainer's state, or that and more fields of its pod.
    """
    names = [f"node{index}" for index in range(len(workers))]
    admitted = {"phase": "Running", "attempt": 1, "admissionTime": at(0), "nodes": names}
    raw = job(workers=len(workers), **spec) | {"status": admitted | (status or {})}
    model = GpuTrainingJob.model_validate(raw)
    owner = model.reference().replace(uid="job", controller=True).dump()
    pods = []
    for index, worker in enumerate(workers):
        state, extra = worker if isinstance(worker, tuple) else (worker, {})
        if state is not GONE:
            metadata = {"name": pod_name(model, 1, index), "uid": str(index), "ownerReferences": [owner]}
            phase = "Pending" if "waiting" in state else "Running"
            parts = {
                "metadata": metadata,
                "spec": {"nodeName": names[index]},
                "status": {"phase": phase, "containerStatuses": [{"name": "trainer", "state": state}]},
            }
            pods.append(Pod.model_validate({part: fields | extra.get(part, {}) for part, fields in parts.items()}))
    return Gang.of(model, pods, lambda name: (nodes or {}).get(name, Node())).seen({}, at(seen))


def after(*workers, now=60, reports=None, **facts):
    """The job's next status."""
    gang = gang_of(*workers, **facts)
    return advance(gang.job, gang, reports or {}, at(now))
