"""Builds a history for the observer step by step, on a clock that the test sets."""

import copy
import itertools

from dev.faults.history import EXPECTATION_LABEL, History
from dev.faults.observer import violations

IDLE_AFTER, GRACE = 10, 30


class Story:
    def __init__(self):
        self.time, self._uids = 0, itertools.count()
        self.history = History(lambda: self.time)

    def at(self, time):
        assert time >= self.time
        self.time = time
        return self

    def verdict(self):
        return violations(self.history)

    def add(self, kind, name, namespace="team-a", metadata=None, **fields):
        metadata = {"name": name, "namespace": namespace, "uid": f"uid-{next(self._uids)}"} | (metadata or {})
        metadata["generation"] = 1
        item = {"kind": kind, "metadata": metadata, "spec": {}, "status": {}} | fields
        self.history.see(kind, "ADDED", copy.deepcopy(item))
        return item

    def change(self, item, event="MODIFIED", **parts):
        for part, fields in parts.items():
            item[part] |= fields
        item["metadata"]["generation"] += "spec" in parts
        self.history.see(item["kind"], event, copy.deepcopy(item))

    def remove(self, *pods):
        for pod in pods:
            self.change(pod, "DELETED")

    def lasting(self, seconds, what, **facts):
        self.history.note(what, **facts).end += seconds

    def job(self, name="train", namespace="team-a", expect=None, **spec):
        status = {"phase": "Queued", "reason": "WaitingForGpus", "message": "others hold them"}
        labels = {EXPECTATION_LABEL: expect} if expect else {}
        spec = {"workers": 2, "command": [name]} | spec
        return self.add("GpuTrainingJob", name, namespace, {"labels": labels}, spec=spec, status=status)

    def worker(self, job, attempt=1, node="node-1", folder=None, phase="Running"):
        name, namespace = job["metadata"]["name"], job["metadata"]["namespace"]
        spec = _pod_spec(1, node, env=[{"name": "WORLD_SIZE", "value": str(job["spec"]["workers"])}])
        if checkpoint := job["spec"].get("checkpoint"):
            mount = {"name": "data", "mountPath": "/checkpoint", "subPath": folder or name}
            spec["containers"][0]["volumeMounts"] = [mount]
            spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": checkpoint["claimName"]}}]
        labels = {"sublet.dev/job": name, "sublet.dev/attempt": str(attempt)}
        metadata = {"labels": labels, "ownerReferences": [{"uid": uid(job)}]}
        return self.add("Pod", f"{name}-worker", namespace, metadata, spec=spec, status={"phase": phase})

    def gang(self, job, attempt=1, **options):
        self.change(job, status={"phase": "Running", "attempt": attempt})
        return [self.worker(job, attempt, **options) for _ in range(job["spec"]["workers"])]

    def train(self, pods, seconds, outcome="stopped"):
        for pod in pods:
            self.lasting(seconds, "training", pod=uid(pod), outcome=outcome)

    def run_to_the_end(self, job, attempt=1, **options):
        """Starts a gang for the job, and makes it succeed one second later."""
        self.train(pods := self.gang(job, attempt, **options), 1, "finished")
        self.time += 1
        for pod in pods:
            self.change(pod, status={"phase": "Succeeded"})
        self.change(job, status={"phase": "Succeeded"})

    def preempt(self, job, pods, for_job, **more):
        self.change(
            job, status={"phase": "Queued", "preemption": {"forJob": f"{uid(for_job)}/0" if for_job else ""} | more}
        )
        self.remove(*pods)
        del job["status"]["preemption"]

    def notebook(self):
        """Adds the StatefulSet `lab`, with two GPUs, and returns its first pod."""
        rows = [{"name": "lab-0", "message": "is idle"}]
        spec = {"idleAfter": f"{IDLE_AFTER}s"}
        self.quota = self.add("NotebookGpuQuota", "notebooks", spec=spec, status={"notebooks": rows})
        self.owner = self.add("StatefulSet", "lab", spec={"template": {"spec": _pod_spec(2, None)}})
        return self.notebook_pod(2)

    def notebook_pod(self, gpus, phase="Running"):
        metadata = {"labels": {"app": "lab", "sublet.dev/notebook": "true"}, "ownerReferences": []}
        return self.add("Pod", "lab-0", metadata=metadata, spec=_pod_spec(gpus, "node-1"), status={"phase": phase})

    def restart(self, pod, gpus):
        self.remove(pod)
        return self.notebook_pod(gpus)

    def cell(self, pod, found, seconds=0):
        number = len(self.history.notes("cell"))
        self.lasting(seconds, "cell", notebook="lab", pod=uid(pod), number=number, found=found)


def uid(item):
    return item["metadata"]["uid"]


def _pod_spec(gpus, node, **container):
    container["resources"] = {"limits": {"nvidia.com/gpu": gpus}}
    return {"containers": [container], "nodeName": node, "terminationGracePeriodSeconds": GRACE}
