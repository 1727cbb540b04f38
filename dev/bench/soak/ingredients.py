"""Counts how often each thing that the soak is meant to include really happened."""

from collections import Counter
from collections.abc import Callable
from itertools import pairwise

from dev.bench.soak import cluster
from dev.bench.soak.notebook_users import GPUS, IDLE_AFTER_SECONDS
from dev.demo.kubectl import Json
from dev.faults.history import NEVER, NEVER_ANSWERS, STARTS_AT_ONCE, History, Timeline
from dev.faults.observer import disruption
from dev.faults.observer.notebooks import has_open_request
from dev.faults.observer.objects import (
    JOB,
    bound,
    claims_of,
    expectation,
    gangs_of,
    gpus,
    node_of,
    notebooks_of,
    started,
    status,
)

Counts = dict[str, int]


def count(history: History) -> dict[str, Counts]:
    """Returns the counts by group. Where the history can show a fault's effect, the effect is counted instead."""
    return {
        "jobs": _jobs(history),
        "notebooks": _notebooks(history),
        "limits": _limits(history),
        "nodes": _nodes(history),
        "bad objects": _bad_objects(history),
        "outages": _outages(history),
    }


def _jobs(history: History) -> Counts:
    ran = [gang for gang in gangs_of(history) if gang.running != NEVER]
    foreign = [pod for pod in history.timelines("Pod") if pod.name.startswith("foreign-") and gpus(pod)]
    stops = Counter(each.kind for each in disruption.preemptions(history))
    names = [(job.namespace, job.name) for job in history.timelines(JOB)]
    return {
        "succeeded": _jobs_that(history, lambda found: found.get("phase") == "Succeeded"),
        "canaries": sum(expectation(job) == STARTS_AT_ONCE for job in history.timelines(JOB)),
        "preemptions": stops["preemption"],
        "moves": stops["Move"],
        "shrinks": stops["Shrink"],
        "grows": stops["Grow"],
        "failed workers": len(history.notes("training", outcome="failed")),
        "deleted workers": _jobs_with_reason(history, "WorkerDeleted"),
        "deleted and made again": len(names) - len(set(names)),
        "waits for a checkpoint folder": _jobs_with_reason(history, "WaitingForCheckpoint"),
        "gangs on single-node volumes": sum(
            not set(claims_of(gang.pods[0].first).values()).isdisjoint(cluster.SINGLE_NODE_CLAIMS) for gang in ran
        ),
        "foreign pods with GPUs": sum(started(pod) != NEVER for pod in foreign),
        "gangs that lost a GPU to another pod": _jobs_with_reason(history, "Unschedulable", "NodeRefused"),
    }


def _notebooks(history: History) -> Counts:
    ran = {name: [pod for pod in pods if started(pod) != NEVER] for name, pods in notebooks_of(history).items()}
    gains = [(name, pod) for name, pods in ran.items() for before, pod in pairwise(pods) if gpus(pod) > gpus(before)]
    cells = history.notes("cell")
    first_pods = {pods[0].uid for pods in ran.values() if pods}
    return {
        "cells": len(cells),
        "cells longer than idleAfter": sum(cell.end - cell.start > IDLE_AFTER_SECONDS for cell in cells),
        "cells on a skewed clock": sum(abs(cell["clock_skew"] or 0) > IDLE_AFTER_SECONDS for cell in cells),
        "loans to waiting work": sum(1 for _ in disruption.loans(history)),
        "offers to lend": len(history.notes("request", kind="lend")),
        "returns of GPUs": len(gains),
        "claims met": sum(has_open_request(history, name, pod.created, kind="claim") for name, pod in gains),
        "restores read back": len({cell["pod"] for cell in cells if cell["found"]} - first_pods),
    }


def _limits(history: History) -> Counts:
    def held_back(namespace: str) -> int:
        jobs = (job for job in history.timelines(JOB) if job.namespace == namespace)
        return sum(_ever(job, lambda found: found.get("reason") == "QuotaExceeded") for job in jobs)

    first_pods = (next((pod for pod in pods if bound(pod) != NEVER), None) for pods in notebooks_of(history).values())
    return {
        "jobs held by a cap": held_back(cluster.TEAM_WITH_CAPS),
        "jobs held by a ResourceQuota": held_back(cluster.TEAM_WITH_QUOTA),
        "notebooks sized to a cap": sum(gpus(pod) < GPUS for pod in first_pods if pod),
    }


def _nodes(history: History) -> Counts:
    pods = [pod for pod in history.timelines("Pod") if started(pod) != NEVER]
    skewed = {note["node"] for note in history.notes("skewed clock")}
    kinds = ("flapping", "cut off", "out of service", "reboot", "unkillable pod")
    return {kind: len(history.notes("node fault", kind=kind)) for kind in kinds} | {
        "gangs given up on a broken node": _jobs_with_reason(history, "StartupDeadlineExceeded"),
        "gangs given up on a lost node": _jobs_with_reason(history, "NodeLost", "WaitingForLostNode"),
        "pods on a skewed clock": sum(node_of(pod) in skewed for pod in pods),
    }


def _bad_objects(history: History) -> Counts:
    mute = [pod for pod in history.timelines("Pod") if expectation(pod) == NEVER_ANSWERS]
    return {
        "jobs that cannot run": len(history.notes("bad job")),
        "gangs with no image": sum(min(map(disruption.pull_failed, gang.pods)) != NEVER for gang in gangs_of(history)),
        "malformed policies": len(history.notes("malformed policy")),
        "notebooks that never answer": sum(started(pod) != NEVER for pod in mute),
    }


def _outages(history: History) -> Counts:
    answers = ("answer 429", "answer 409", "lost answer", "expired watch")
    counts = {kind: len(history.notes("API fault", kind=kind)) for kind in answers}
    return counts | {kind: len(history.notes("outage", kind=kind)) for kind in ("API server restart", "kill -9")}


def _ever(job: Timeline, holds: Callable[[Json], bool]) -> bool:
    return job.when(lambda version: holds(status(version))) != NEVER


def _jobs_that(history: History, holds: Callable[[Json], bool]) -> int:
    return sum(_ever(job, holds) for job in history.timelines(JOB))


def _jobs_with_reason(history: History, *reasons: str) -> int:
    return _jobs_that(history, lambda found: found.get("reason") in reasons)
