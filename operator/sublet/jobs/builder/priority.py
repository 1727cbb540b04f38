"""Keeps kube-scheduler from evicting other pods for a worker.

A worker names no PriorityClass, so it gets the cluster's default. kube-scheduler would then evict a pod of lower
priority, such as a notebook in use, whenever the worker's room has been taken. Only a class can forbid that, so such a
worker is given a copy of its class that has the same value and never preempts.
"""

from sublet.api import names
from sublet.api.base import Json
from sublet.cluster.cache import Cache
from sublet.cluster.pod import PodSpec


def class_for(worker: PodSpec, cache: Cache) -> Json | None:
    """The PriorityClass that a worker must name, given the pod that its dry run returned. None if it needs none."""
    if worker.preemption_policy == "Never" or cache.lowest_priority >= worker.priority:
        return None
    name = f"{names.WORKER_CLASS_PREFIX}{worker.priority}.{worker.priority_class_name}".rstrip(".")
    return {
        "metadata": {"name": name, "labels": {"app.kubernetes.io/managed-by": "sublet"}},
        "value": worker.priority,
        "preemptionPolicy": "Never",
        "description": "Gives Sublet's workers their usual priority, without letting them evict other pods.",
    }
