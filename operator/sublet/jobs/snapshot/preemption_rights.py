"""Resolves a job's PriorityClass into its priority and its right to preempt."""

from dataclasses import dataclass

from sublet.api import GpuTrainingJob
from sublet.api.job import Priority
from sublet.api.reasons import Reason
from sublet.cluster.cache import Cache
from sublet.planner.model import Wait
from sublet.text import some


@dataclass(frozen=True)
class JobPriority:
    priority: int = 0
    preempts: bool = True
    refusal: Wait | None = None
    """Why the job cannot queue with the PriorityClass that it names."""
    record: Priority | None = None
    """The value for `status.priority`, which lets the job keep its priority if the class is deleted."""


def priority_of(job: GpuTrainingJob, cache: Cache) -> JobPriority:
    name, share = job.spec.priority_class_name, cache.policy.of(job.namespace)
    recorded = job.status.priority if job.status.priority and job.status.priority.class_name == name else None
    if name and not share.allows(name):
        allowed = sorted(share.allowed_priorities or ())
        cure = f"use {some(allowed, 8, ', ')}" if allowed else "remove it"
        message = f"spec.priorityClassName: the admin's policy does not allow {name} in this namespace; {cure}"
        return JobPriority(refusal=Wait(Reason.PRIORITY_NOT_ALLOWED, message), record=recorded)
    current = _current(name, cache)
    if recorded and (current is None or (job.admitted and recorded.value > current.value)):
        current = recorded
    if current is None:
        return JobPriority(
            refusal=Wait(Reason.UNKNOWN_PRIORITY_CLASS, f"spec.priorityClassName: there is no PriorityClass {name}")
        )
    if job.admitted and not (name or recorded) and current.value < 0 and job.status.phase == "Running":
        return JobPriority()  # The default class was created after the job started.
    # A queued job does not record the default class, so that changing the default rewrites no statuses.
    worth_recording = name or (job.admitted and current.value)
    return JobPriority(current.value, current.preempts, record=current if worth_recording else None)


def _current(name: str | None, cache: Cache) -> Priority | None:
    found = cache.priority_classes.get("", name) if name else cache.default_priority_class
    if found is None:
        return None if name else Priority(value=0)
    return Priority(class_name=name, value=found.value, preempts=found.preemption_policy != "Never")
