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
from sublet.notebooks.activity.model import Evidence
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.model import Notebook
from sublet.notebooks.owners import OWNERS

# A server that has stayed up this long is no longer in a crash loop.
_RECOVERED_AFTER = timedelta(minutes=2)
_CLOCK_PRECISION = timedelta(seconds=2)
_MIN_BETWEEN_INSPECTIONS = timedelta(seconds=5)
_MAX_BETWEEN_INSPECTIONS = timedelta(minutes=30)


@dataclass(frozen=True)
class _Probe:
    context: Dependencies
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


async def gather(context: Dependencies, notebook: Notebook, earlier: Evidence | None, status: str) -> Evidence:
    """`status` is what `%sublet status` shows."""
    pod, now = notebook.pod, clock.now()
    evidence = await _owner(context, notebook, _carried_over(notebook, earlier, now))
    if pod is None:
        return evidence
    started = running_since(pod)
    if started != evidence.started:
        evidence = replace(evidence, started=started, running_since=now if started else None, uses=None, typed=None)
    if started is None:
        return replace(evidence, crashing_since=(evidence.crashing_since or now) if notebook.crashing(pod) else None)
    try:
        probe = _Probe(
            context, notebook, pod, await notebook.server(context, pod), status, earlier.time if earlier else None
        )
        for signal in _SIGNALS:
            evidence = await signal(probe, evidence)
    except jupyter.JupyterError as error:
        evidence = replace(evidence, error=str(error))
    if not evidence.error or now > (evidence.running_since or now) + _RECOVERED_AFTER:
        evidence = replace(evidence, crashing_since=None)
    return _as_of(evidence, clock.now())


def _carried_over(notebook: Notebook, earlier: Evidence | None, now: datetime) -> Evidence:
    record, uid = notebook.record, notebook.pod.uid if notebook.pod else ""
    evidence = _as_of(earlier if earlier and earlier.pod_uid == uid else Evidence(uid, now), now)
    evidence = replace(evidence, busy=None, in_cell=False, error=None, gpu_quiet_since=None, gpu_error=None)
    if record.pod_uid != uid:
        return replace(evidence, recorded_marks={})
    if record.marks != evidence.recorded_marks:
        evidence = replace(evidence, marks=record.marks, recorded_marks=record.marks)
    # No use on record is later than the record itself, although one that was dated by the notebook's clock can say so.
    return _used(evidence, record.last_used and min(record.last_used, record.since or now))


def _as_of(evidence: Evidence, now: datetime) -> Evidence:
    """If the operator's own clock has been set since the evidence was gathered, its times move with the clock."""
    monotonic = time.monotonic()
    if evidence.monotonic is not None:
        step = now - evidence.time - timedelta(seconds=monotonic - evidence.monotonic)
        if abs(step) > _CLOCK_PRECISION:
            evidence = replace(
                evidence,
                last_used=evidence.last_used and evidence.last_used + step,
                running_since=evidence.running_since and evidence.running_since + step,
                inspected_at=evidence.inspected_at and evidence.inspected_at + step,
                crashing_since=evidence.crashing_since and evidence.crashing_since + step,
            )
    return replace(evidence, time=now, monotonic=monotonic)


def _used(evidence: Evidence, when: datetime | None) -> Evidence:
    """Never backwards, because Jupyter forgets a kernel's last use with the kernel. Never ahead of our own clock."""
    uses = filter(None, (evidence.last_used, when and min(when, clock.now())))
    return replace(evidence, last_used=max(uses, default=None))


def _dated(evidence: Evidence, inside: jupyter.Inside, not_before: datetime | None) -> Evidence:
    """Counts the uses that no probe has seen yet, each at the time that its age gives."""
    known, now = evidence.uses or frozenset(), clock.now()
    if ages := [age for use, age in inside.ages.items() if use not in known]:
        evidence = _used(evidence, now - min(*ages, now - (not_before or EPOCH)))
    return replace(evidence, uses=known.union(inside.ages), marks=inside.marks)


async def _owner(context: Dependencies, notebook: Notebook, evidence: Evidence) -> Evidence:
    with suppress(ApiError):
        owner = await notebook.owner(context).fetch() if notebook.identity else None
        return replace(evidence, owner_annotations=owner.metadata.annotations if owner else {})
    return replace(evidence, owner_annotations=None)


async def _magic(probe: _Probe, evidence: Evidence) -> Evidence:
    if not probe.may_run_code:
        return evidence
    max_keep = parse_duration(probe.notebook.policy.max_keep)
    run = f"{evidence.pod_uid} {evidence.started}"
    exchanged = await jupyter.exchange(probe.server, evidence.marks, status=probe.status, max_keep=max_keep, run=run)
    return replace(evidence, typed=exchanged.requests, marks=exchanged.marks)


async def _kernels_and_terminals(probe: _Probe, evidence: Evidence) -> Evidence:
    activity = await jupyter.read_activity(probe.server, evidence.marks)
    unwatched = evidence.uses is None or (probe.follows_step and activity.uses - evidence.uses)
    # A busy notebook is in use now. Its past matters only to gpuQuietLimit, which needs to know when it started.
    if unwatched and (not activity.busy or probe.notebook.policy.gpu_quiet_limit):
        evidence = await _earlier_use(probe, evidence)
        activity = await jupyter.read_activity(probe.server, evidence.marks)
    if activity.busy or activity.uses - (evidence.uses or frozenset()):
        evidence = _used(evidence, clock.now())
    if evidence.uses is not None:
        evidence = replace(evidence, uses=activity.uses)
    marks = activity.noted_in(evidence.marks)
    return replace(evidence, busy=activity.busy, in_cell=bool(activity.busy), kernels=activity.kernels, marks=marks)


async def _earlier_use(probe: _Probe, evidence: Evidence) -> Evidence:
    """Dates what happened while Sublet was not watching. Whatever cannot be dated counts as just now."""
    try:
        inside = await jupyter.look_inside(probe.server, evidence.marks, find_work=False)
    except jupyter.JupyterError:
        return replace(evidence, uses=evidence.uses or frozenset())
    if probe.previous is None:
        evidence = replace(evidence, running_since=max(clock.now() - inside.uptime, probe.pod.metadata.created))
    return _dated(evidence, inside, probe.previous if evidence.uses is not None else None)


async def _gpus(probe: _Probe, evidence: Evidence) -> Evidence:
    prometheus, notebook, pod = probe.context.prometheus, probe.notebook, probe.pod
    if prometheus is None or not notebook.gpus(pod):
        return evidence
    window = max(notebook.idle_after, parse_duration(notebook.policy.gpu_quiet_limit or "0s")) + timedelta(minutes=2)
    since = evidence.running_since or evidence.time
    use = await prometheus.gpu_use(pod.namespace, pod.name, gpus=notebook.gpus(pod), since=since, window=window)
    evidence = replace(evidence, gpu_quiet_since=use.quiet_since, gpu_error=use.error, gpu_doubt=use.doubt)
    if use.last_busy and not use.quiet_since and not use.error and not use.doubt:
        evidence = replace(evidence, busy=evidence.busy or "has work on its GPUs")
    return _used(evidence, use.last_busy)


async def _processes(probe: _Probe, evidence: Evidence) -> Evidence:
    """This starts a kernel, so it waits until the cheaper signals have been quiet for a while."""
    now = clock.now()
    if evidence.busy or not probe.notebook.gpus(probe.pod):
        return replace(evidence, hidden_work=None)
    if probe.may_run_code and _inspection_due(probe.notebook, evidence, evidence.quiet_since(probe.pod), now):
        inside = await jupyter.look_inside(probe.server, evidence.marks)
        if evidence.hidden_work:  # it may have run until a moment ago
            evidence = _used(evidence, now)
        evidence = _dated(evidence, inside, evidence.inspected_at)
        evidence = await _kernels_and_terminals(probe, evidence)  # so that its record of the uses includes the edits
        evidence = replace(evidence, inspected_at=clock.now(), hidden_work=None if evidence.busy else inside.busy)
    return _used(replace(evidence, busy=evidence.hidden_work), now) if evidence.hidden_work else evidence


def _inspection_due(notebook: Notebook, evidence: Evidence, quiet_since: datetime, now: datetime) -> bool:
    third, last = notebook.idle_after / 3, evidence.inspected_at
    if last is None or (last < quiet_since and not evidence.hidden_work):
        return now >= quiet_since + third
    if notebook.identity and OWNERS[notebook.identity.kind].CULLS and not evidence.hidden_work:
        return False  # a save looks again in any case
    return now >= last + max(third, _MIN_BETWEEN_INSPECTIONS, min((last - quiet_since) / 2, _MAX_BETWEEN_INSPECTIONS))


_SIGNALS: tuple[Callable[[_Probe, Evidence], Awaitable[Evidence]], ...] = (
    _magic,
    _kernels_and_terminals,
    _gpus,
    _processes,
)
