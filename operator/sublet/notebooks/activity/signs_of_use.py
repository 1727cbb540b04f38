"""x"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sublet import clock, jupyter
from sublet.api.base import EPOCH, parse_duration
from sublet.cluster.pod import Pod
from sublet.notebooks.activity.model import Activity
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.model import Notebook
from sublet.notebooks.owners import OWNERS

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
        activity = with_use(activity, clock.now())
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
    return with_use(activity, use.last_busy)


async def _processes(probe: Probe, activity: Activity) -> Activity:
    """This starts a kernel, so it waits until the cheaper signals have been quiet for a while."""
    now = clock.now()
    if activity.busy or not probe.notebook.gpus(probe.pod):
        return replace(activity, hidden_work=None)
    if probe.may_run_code and _inspection_due(probe.notebook, activity, activity.quiet_since(probe.pod), now):
        inside = await jupyter.look_inside(probe.server, activity.marks)
        if activity.hidden_work:  # it may have run until a moment ago
            activity = with_use(activity, now)
        activity = _dated(activity, inside, activity.inspected_at)
        activity = await _kernels_and_terminals(probe, activity)  # so that its record of the uses includes the edits
        activity = replace(activity, inspected_at=clock.now(), hidden_work=None if activity.busy else inside.busy)
    return with_use(replace(activity, busy=activity.hidden_work), now) if activity.hidden_work else activity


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


def with_use(activity: Activity, when: datetime | None) -> Activity:
    """Never backwards, because Jupyter forgets a kernel's last use with the kernel. Never ahead of our own clock."""
    uses = filter(None, (activity.last_used, when and min(when, clock.now())))
    return replace(activity, last_used=max(uses, default=None))


def _dated(activity: Activity, inside: jupyter.Inside, not_before: datetime | None) -> Activity:
    """Counts the uses that no probe has seen yet, each at the time that its age gives."""
    known, now = activity.uses or frozenset(), clock.now()
    if ages := [age for use, age in inside.ages.items() if use not in known]:
        activity = with_use(activity, now - min(*ages, now - (not_before or EPOCH)))
    return replace(activity, uses=known.union(inside.ages), marks=inside.marks)
