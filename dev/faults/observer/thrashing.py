"""Checks that moves and resizes stay rare, and that a gang which is restarted for one soon runs again."""

from collections import Counter
from collections.abc import Iterator

from dev.faults.history import NEVER, History
from dev.faults.observer.disruption import preemptions, started_late
from dev.faults.observer.objects import JOB, gangs_of

MOST_MOVES = 8
GROWS_AFTER_SECONDS = 30
"""A gang must run for longer than two restarts take before growing can pay."""
_JOBS_FOR_EACH_STOP, _FEW_STOPS = 4, 10


def restarts_are_rare(history: History) -> Iterator[str]:
    stops = list(preemptions(history))
    jobs = len({gang.job_uid for gang in gangs_of(history) if gang.running != NEVER})
    if len(stops) > max(_FEW_STOPS, jobs / _JOBS_FOR_EACH_STOP):
        yield f"{jobs} jobs were preempted, moved or resized {len(stops)} times"
    for uid, moves in Counter(each.gang.job_uid for each in stops if each.gang and each.kind == "Move").items():
        if moves > MOST_MOVES:
            yield f"{history.timeline(JOB, uid)} was moved {moves} times"
    for each in stops:
        if each.gang and each.kind == "Grow" and each.time - each.gang.created < GROWS_AFTER_SECONDS - 1:
            yield f"{each} came {each.time - each.gang.created:.0f} s after its start"


def moved_gangs_run_again(history: History) -> Iterator[str]:
    placed = {(gang.job_uid, gang.attempt): gang.placed for gang in gangs_of(history)}
    for each in preemptions(history):
        if each.gang and each.kind in ("Move", "Shrink", "Grow") and (job := history.timeline(JOB, each.gang.job_uid)):
            back = min(job.deleted, placed.get((job.uid, each.gang.attempt + 1), NEVER))
            if started_late(history, each, back, job.namespace):
                yield f"after {each}, the job had nowhere to go"
