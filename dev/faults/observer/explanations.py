"""Checks that every waiting job and notebook says why, and that no message names another namespace's objects."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from dev.demo.kubectl import Json
from dev.faults.history import History
from dev.faults.observer.objects import JOB, bound, gpus, gpus_requested, notebooks_of, released, status

EXPLAINED_WITHIN_SECONDS = 30
_NAME = re.compile(r"[a-z0-9]+(?:-[a-z0-9]+)*")


def waiting_is_explained(history: History) -> Iterator[str]:
    for job in history.timelines(JOB):
        for start, end in job.spans(_job_is_silent):
            if (seconds := history.uptime(start, end)) > EXPLAINED_WITHIN_SECONDS:
                yield f"{job} waited for {seconds:.0f} s from {start:.0f} s with no reason"
    quotas = {quota.namespace: quota for quota in history.timelines("NotebookGpuQuota")}
    for name, pods in notebooks_of(history).items():
        for pod in pods:
            # A notebook waits while it has no node, and while it lacks some of its GPUs.
            short = gpus(pod) < gpus_requested(history, name)
            waited_until = released(pod) if short else min(bound(pod), released(pod))
            for start, end in quotas[pod.namespace].spans(partial(_quota_is_silent, pod.name)):
                seconds = history.uptime(max(start, pod.created), min(end, waited_until))
                if seconds > EXPLAINED_WITHIN_SECONDS:
                    yield f"{pod} waited for {seconds:.0f} s with no message in its quota's status"


def _job_is_silent(job: Json) -> bool:
    found = status(job)
    return found.get("phase") in (None, "Queued", "Starting") and not (found.get("reason") and found.get("message"))


def _quota_is_silent(pod: str, quota: Json) -> bool:
    return not any(row["name"] == pod and row.get("message") for row in status(quota).get("notebooks", ()))


def no_foreign_names(history: History) -> Iterator[str]:
    homes = defaultdict(set)
    for each in history.timelines(JOB, "Pod", "StatefulSet", "Deployment", "PersistentVolumeClaim"):
        homes[each.name].add(each.namespace)
        homes[each.namespace].add(each.namespace)
    events = [event for event in history.timelines("Event") if event.first["source"].get("component") == "sublet"]
    for each in (*history.timelines(JOB, "NotebookGpuQuota", "GpuLoan"), *events):
        text = json.dumps([[version.get("status"), version.get("message")] for _, version in each.versions])
        for name in sorted(homes.keys() & _NAME.findall(text)):
            if each.namespace not in homes[name]:
                yield f"{each} names {name}, which belongs to another namespace"
