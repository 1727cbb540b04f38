"""Checks that a notebook is left alone while in use, comes back after a restart, and keeps its variables."""

from collections.abc import Iterator
from itertools import pairwise

from dev.faults.history import NEVER, NEVER_ANSWERS, History, Note, Timeline
from dev.faults.observer.objects import ended, expectation, gpus, gpus_requested, notebooks_of, started, told_to_stop

LAST_CHECK_SECONDS = 2
"""The promise leaves out a cell that begins between Sublet's last check and the pod's deletion."""
BACK_WITHIN_SECONDS = 60
_MOST_FALSE_STARTS = 3


def left_alone_while_in_use(history: History) -> Iterator[str]:
    quotas = history.timelines("NotebookGpuQuota")
    idle_after = {quota.namespace: float(quota.first["spec"]["idleAfter"].removesuffix("s")) for quota in quotas}
    for name, pods in notebooks_of(history).items():
        for pod in pods:
            cells = [cell for cell in history.notes("cell", pod=pod.uid) if not after_last_check(history, cell)]
            if (told := told_to_stop(pod)) == NEVER or not cells:
                continue
            quiet = told - max(cell.end for cell in cells)
            if quiet <= 0:
                yield f"{pod} was restarted at {told:.0f} s, during a cell"
            elif quiet < idle_after[pod.namespace] - 1 and not has_open_request(history, name, told):
                yield f"{pod} was restarted unasked at {told:.0f} s, {quiet:.0f} s after a cell"


def silence_is_not_idleness(history: History) -> Iterator[str]:
    for pod in history.timelines("Pod"):
        if expectation(pod) == NEVER_ANSWERS and (told := told_to_stop(pod)) != NEVER:
            yield f"{pod} never answered a probe, and was restarted at {told:.0f} s"


def after_last_check(history: History, cell: Note) -> bool:
    pod = history.timeline("Pod", cell["pod"])
    return pod is not None and told_to_stop(pod) != NEVER and cell.start > told_to_stop(pod) - LAST_CHECK_SECONDS


def has_open_request(history: History, notebook: str, time: float, **facts: str) -> bool:
    """Whether the notebook's user has a request that is still unanswered at `time`.

    A claim is answered when a pod starts with all its GPUs, and an offer to lend when a pod starts with fewer.
    """
    pods, wanted = notebooks_of(history)[notebook], gpus_requested(history, notebook)

    def answered(request: Note) -> bool:
        later = (pod for pod in pods if request.start < started(pod) < time)
        return any((gpus(pod) == wanted) == (request["kind"] == "claim") for pod in later)

    requests = history.notes("request", notebook=notebook, **facts)
    return any(request.start <= time and not answered(request) for request in requests)


def come_back(history: History) -> Iterator[str]:
    for name, pods in notebooks_of(history).items():
        ran = [pod for pod in pods if started(pod) != NEVER]
        for pod, successor in zip(ran, [*ran[1:], None], strict=False):
            yield from _replaced_in_time(history, pods, pod, started(successor) if successor else NEVER)
        wanted = gpus_requested(history, name)
        if not ran or told_to_stop(ran[-1]) != NEVER:
            yield f"{name} has no running pod at the end"
        elif gpus(ran[-1]) != wanted:
            yield f"{name} has {gpus(ran[-1])} of its {wanted} GPUs at the end"


def _replaced_in_time(history: History, pods: list[Timeline], pod: Timeline, back: float) -> Iterator[str]:
    gone = told_to_stop(pod)
    if (seconds := history.uptime(gone, back)) > BACK_WITHIN_SECONDS:
        yield f"{pod} was down for {seconds:.0f} s from {gone:.0f} s"
    if (count := sum(gone < other.created and ended(other) < back for other in pods)) > _MOST_FALSE_STARTS:
        yield f"{pod} was replaced {count} times from {gone:.0f} s by pods that never ran"


def keep_their_variables(history: History) -> Iterator[str]:
    for name, pods in notebooks_of(history).items():
        cells = [cell for cell in history.notes("cell", notebook=name) if cell["found"] is not None]
        at_risk = {cell["number"] for cell in history.notes("cell", notebook=name) if after_last_check(history, cell)}
        if not cells or cells[-1]["pod"] != pods[-1].uid:
            yield f"no cell could read the variables in the last pod of {name}"
        for before, cell in pairwise(cells):
            missing = {*before["found"], before["number"]} - {*cell["found"]} - at_risk
            if lost := missing - {*cells[-1]["found"]}:
                yield f"at {cell.start:.0f} s {name} had lost the variables of cells {sorted(lost)}"
            elif missing and not made_unseen(history, history.timeline("Pod", cell["pod"])):
                yield f"at {cell.start:.0f} s a cell ran in {name} before its variables were back"


def made_unseen(history: History, pod: Timeline | None) -> bool:
    """Whether the pod was created during an outage.

    The webhook misses such a pod, so it is not capped, and its cells do not wait for a restore.
    """
    return pod is not None and any(note.overlaps(pod.created - 1, pod.created) for note in history.notes("outage"))
