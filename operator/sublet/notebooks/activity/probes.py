"""Gathers evidence. Each signal is one function that adds to it; any sign of work vetoes a loan.

A node's or a notebook's clock may be wrong, and may be set at any moment, so its times are never compared with the
operator's. A time that has changed since the last probe counts as something that happened now. For what happened while
Sublet was not watching, the notebook measures the age on its own clock, and Sublet subtracts that from the present.
"""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sublet import clock, jupyter
from sublet.api.base import EPOCH, parse_duration
from sublet.cluster.client import ApiError
from sublet.cluster.pod import Pod
from sublet.notebooks.activity.endpoint import running_since
from sublet.notebooks.activity.model import Activity
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.model import Notebook
from sublet.notebooks.owners import OWNERS

# A server that has stayed up this long is no longer in a crash loop.
_RECOVERED_AFTER = timedelta(minutes=2)
_CLOCK_PRECISION = timedelta(seconds=2)
_MIN_BETWEEN_INSPECTIONS = timedelta(seconds=5)
_MAX_BETWEEN_INSPECTIONS = timedelta(minutes=30)


@dataclass(frozen=True)
class Probe:
    deps: Dependencies
    notebook: Notebook
    pod: Pod
    server: jupyter.Server
    status: str
    previous: datetime | None
    """When it was last probed. None if Sublet has not seen it before, so that its server may have run for long."""

    @property
    def follows_step(self) -> bool:
        """Whether a loan's step, during which there are no probes, has ended since the last probe."""
        since = self.notebook.record.since
        return bool(since and self.previous and since > self.previous)

    @property
    def may_run_code(self) -> bool:
        """After a save, any activity at all would call the restart off."""
        return self.notebook.record.step != "Saved"


async def gather(deps: Dependencies, notebook: Notebook, earlier: Activity | None, status: str) -> Activity:
    """`status` is what `%sublet status` shows."""
    pod, now = notebook.pod, clock.now()
    activity = await _owner(deps, notebook, _carried_over(notebook, earlier, now))
    if pod is None:
        return activity
    started = running_since(pod)
    if started != activity.started:
        activity = replace(activity, started=started, running_since=now if started else None, uses=None, typed=None)
    if started is None:
        return replace(activity, crashing_since=(activity.crashing_since or now) if notebook.crashing(pod) else None)
    try:
        probe = Probe(deps, notebook, pod, await notebook.server(deps, pod), status, earlier.time if earlier else None)
        for sign in SIGNS_OF_USE:
            activity = await sign(probe, activity)
    except jupyter.JupyterError as error:
        activity = replace(activity, error=str(error))
    if not activity.error or now > (activity.running_since or now) + _RECOVERED_AFTER:
        activity = replace(activity, crashing_since=None)
    return _as_of(activity, clock.now())


def _carried_over(notebook: Notebook, earlier: Activity | None, now: datetime) -> Activity:
    record, uid = notebook.record, notebook.pod.uid if notebook.pod else ""
    activity = _as_of(earlier if earlier and earlier.pod_uid == uid else Activity(uid, now), now)
    activity = replace(activity, busy=None, in_cell=False, error=None, gpu_quiet_since=None, gpu_error=None)
    if record.pod_uid != uid:
        return replace(activity, recorded_marks={})
    if record.marks != activity.recorded_marks:
        activity = replace(activity, marks=record.marks, recorded_marks=record.marks)
    # No use on record is later than the record itself, although one that was dated by the notebook's clock can say so.
    return _used(activity, record.last_used and min(record.last_used, record.since or now))


def _as_of(activity: Activity, now: datetime) -> Activity:
    """If the operator's own clock has been set since the evidence was gathered, its times move with the clock."""
    monotonic = time.monotonic()
    if activity.monotonic is not None:
        step = now - activity.time - timedelta(seconds=monotonic - activity.monotonic)
        if abs(step) > _CLOCK_PRECISION:
            activity = replace(
                activity,
                last_used=activity.last_used and activity.last_used + step,
                running_since=activity.running_since and activity.running_since + step,
                inspected_at=activity.inspected_at and activity.inspected_at + step,
                crashing_since=activity.crashing_since and activity.crashing_since + step,
            )
    return replace(activity, time=now, monotonic=monotonic)


def _used(activity: Activity, when: datetime | None) -> Activity:
    """Never backwards, because Jupyter forgets a kernel's last use with the kernel. Never ahead of our own clock."""
    uses = filter(None, (activity.last_used, when and min(when, clock.now())))
    return replace(activity, last_used=max(uses, default=None))


def _dated(activity: Activity, inside: jupyter.Inside, not_before: datetime | None) -> Activity:
    """Counts the uses that no probe has seen yet, each at the time that its age gives."""
    known, now = activity.uses or frozenset(), clock.now()
    if ages := [age for use, age in inside.ages.items() if use not in known]:
        activity = _used(activity, now - min(*ages, now - (not_before or EPOCH)))
    return replace(activity, uses=known.union(inside.ages), marks=inside.marks)


async def _owner(deps: Dependencies, notebook: Notebook, activity: Activity) -> Activity:
    with suppress(ApiError):
        owner = await notebook.owner(deps).fetch() if notebook.identity else None
        return replace(activity, owner_annotations=owner.metadata.annotations if owner else {})
    return replace(activity, owner_annotations=None)


async def _user_requests(probe: Probe, activity: Activity) -> Activity:
    if not probe.may_run_code:
        return activity
    max_keep = parse_duration(probe.notebook.policy.max_keep)
    run = f"{activity.pod_uid} {activity.started}"
    exchanged = await jupyter.exchange(probe.server, activity.marks, status=probe.status, max_keep=max_keep, run=run)
    return replace(activity, typed=exchanged.requests, marks=exchanged.marks)


async def _kernels_and_terminals(probe: Probe, activity: Activity) -> Activity:
    reported = await jupyter.read_activity(probe.server, activity.marks)
    unwatched = activity.uses is None or (probe.follows_step and reported.uses - activity.uses)
    # A busy notebook is in use now. Its past matters only to gpuQuietLimit, which needs to know when it started.
    if unwatched and (not reported.busy or probe.notebook.policy.gpu_quiet_limit):
        activity = await _earlier_use(probe, activity)
        reported = await jupyter.read_activity(probe.server, activity.marks)
    if reported.busy or reported.uses - (activity.uses or frozenset()):
        activity = _used(activity, clock.now())
    if activity.uses is not None:
        activity = replace(activity, uses=reported.uses)
    marks = reported.noted_in(activity.marks)
    return replace(activity, busy=reported.busy, in_cell=bool(reported.busy), kernels=reported.kernels, marks=marks)


async def _earlier_use(probe: Probe, activity: Activity) -> Activity:
    """Dates what happened while Sublet was not watching. Whatever cannot be dated counts as just now."""
    try:
        inside = await jupyter.look_inside(probe.server, activity.marks, find_work=False)
    except jupyter.JupyterError:
        return replace(activity, uses=activity.uses or frozenset())
    if probe.previous is None:
        activity = replace(activity, running_since=max(clock.now() - inside.uptime, probe.pod.metadata.created))
    return _dated(activity, inside, probe.previous if activity.uses is not None else None)


async def _gpus(probe: Probe, activity: Activity) -> Activity:
    prometheus, notebook, pod = probe.deps.prometheus, probe.notebook, probe.pod
    if prometheus is None or not notebook.gpus(pod):
        return activity
    window = max(notebook.idle_after, parse_duration(notebook.policy.gpu_quiet_limit or "0s")) + timedelta(minutes=2)
    since = activity.running_since or activity.time
    use = await prometheus.gpu_use(pod.namespace, pod.name, gpus=notebook.gpus(pod), since=since, window=window)
    activity = replace(activity, gpu_quiet_since=use.quiet_since, gpu_error=use.error, gpu_doubt=use.doubt)
    if use.last_busy and not use.quiet_since and not use.error and not use.doubt:
        activity = replace(activity, busy=activity.busy or "has work on its GPUs")
    return _used(activity, use.last_busy)


async def _processes(probe: Probe, activity: Activity) -> Activity:
    """This starts a kernel, so it waits until the cheaper signals have been quiet for a while."""
    now = clock.now()
    if activity.busy or not probe.notebook.gpus(probe.pod):
        return replace(activity, hidden_work=None)
    if probe.may_run_code and _inspection_due(probe.notebook, activity, activity.quiet_since(probe.pod), now):
        inside = await jupyter.look_inside(probe.server, activity.marks)
        if activity.hidden_work:  # it may have run until a moment ago
            activity = _used(activity, now)
        activity = _dated(activity, inside, activity.inspected_at)
        activity = await _kernels_and_terminals(probe, activity)  # so that its record of the uses includes the edits
        activity = replace(activity, inspected_at=clock.now(), hidden_work=None if activity.busy else inside.busy)
    return _used(replace(activity, busy=activity.hidden_work), now) if activity.hidden_work else activity


def _inspection_due(notebook: Notebook, activity: Activity, quiet_since: datetime, now: datetime) -> bool:
    third, last = notebook.idle_after / 3, activity.inspected_at
    if last is None or (last < quiet_since and not activity.hidden_work):
        return now >= quiet_since + third
    if notebook.identity and OWNERS[notebook.identity.kind].CULLS and not activity.hidden_work:
        return False  # a save looks again in any case
    return now >= last + max(third, _MIN_BETWEEN_INSPECTIONS, min((last - quiet_since) / 2, _MAX_BETWEEN_INSPECTIONS))


SIGNS_OF_USE: tuple[Callable[[Probe, Activity], Awaitable[Activity]], ...] = (
    _user_requests,
    _kernels_and_terminals,
    _gpus,
    _processes,
)
