"""Gathers evidence. Each signal is one function that adds to it; any sign of work vetoes a loan."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sublet import clock, jupyter
from sublet.api.base import parse_duration
from sublet.cluster.client import ApiError
from sublet.cluster.pod import Pod
from sublet.notebooks.access import running_since
from sublet.notebooks.context import Context
from sublet.notebooks.evidence import Evidence
from sublet.notebooks.notebook import Notebook
from sublet.notebooks.owners import OWNERS

# A server that has stayed up this long is no longer in a crash loop.
_RECOVERED_AFTER = timedelta(minutes=2)
_MIN_BETWEEN_INSPECTIONS = timedelta(seconds=5)
_MAX_BETWEEN_INSPECTIONS = timedelta(minutes=30)


@dataclass(frozen=True)
class _Probe:
    context: Context
    notebook: Notebook
    pod: Pod
    server: jupyter.Server
    status: str

    @property
    def may_run_code(self) -> bool:
        """After a save, any activity at all would call the restart off."""
        return self.notebook.record.step != "Saved"


async def gather(context: Context, notebook: Notebook, earlier: Evidence | None, status: str) -> Evidence:
    """`status` is what `%sublet status` shows."""
    pod, now = notebook.pod, clock.now()
    evidence = await _owner(context, notebook, _carried_over(notebook, earlier, now))
    if pod is None:
        return evidence
    started = running_since(pod)
    evidence = replace(evidence, started=started)
    if started is None:
        return replace(evidence, crashing_since=(evidence.crashing_since or now) if notebook.crashing(pod) else None)
    try:
        probe = _Probe(context, notebook, pod, await notebook.server(context, pod), status)
        for signal in _SIGNALS:
            evidence = await signal(probe, evidence)
    except jupyter.JupyterError as error:
        evidence = replace(evidence, error=str(error))
    if not evidence.error or now > started + _RECOVERED_AFTER:
        evidence = replace(evidence, crashing_since=None)
    return replace(evidence, time=clock.now())


def _carried_over(notebook: Notebook, earlier: Evidence | None, now: datetime) -> Evidence:
    record, uid = notebook.record, notebook.pod.uid if notebook.pod else ""
    evidence = earlier if earlier and earlier.pod_uid == uid else Evidence(uid, now)
    evidence = replace(evidence, time=now, busy=None, in_cell=False, error=None, gpu_quiet_since=None, gpu_error=None)
    if record.pod_uid != uid:
        return evidence
    if record.marks != evidence.recorded_marks:
        evidence = replace(evidence, marks=record.marks, recorded_marks=record.marks)
    return _used(evidence, record.last_used)


def _used(evidence: Evidence, when: datetime | None) -> Evidence:
    """Never backwards, because Jupyter forgets a kernel's last use with the kernel. Never ahead of our own clock."""
    uses = filter(None, (evidence.last_used, when and min(when, clock.now())))
    return replace(evidence, last_used=max(uses, default=None))


async def _owner(context: Context, notebook: Notebook, evidence: Evidence) -> Evidence:
    with suppress(ApiError):
        owner = await notebook.owner(context).fetch() if notebook.identity else None
        return replace(evidence, owner_annotations=owner.metadata.annotations if owner else {})
    return replace(evidence, owner_annotations=None)


async def _magic(probe: _Probe, evidence: Evidence) -> Evidence:
    if not probe.may_run_code:
        return evidence
    max_keep = parse_duration(probe.notebook.policy.max_keep)
    exchanged = await jupyter.exchange(probe.server, evidence.marks, status=probe.status, max_keep=max_keep)
    return replace(evidence, typed=exchanged.requests, marks=exchanged.marks)


async def _kernels_and_terminals(probe: _Probe, evidence: Evidence) -> Evidence:
    activity = await jupyter.read_activity(probe.server, evidence.marks)
    evidence = replace(evidence, busy=activity.busy, in_cell=bool(activity.busy), kernels=activity.kernels)
    return _used(evidence, clock.now() if activity.busy else activity.last_used)


async def _gpus(probe: _Probe, evidence: Evidence) -> Evidence:
    prometheus, notebook, pod = probe.context.prometheus, probe.notebook, probe.pod
    if prometheus is None or not notebook.gpus(pod):
        return evidence
    window = max(notebook.idle_after, parse_duration(notebook.policy.gpu_quiet_limit or "0s")) + timedelta(minutes=2)
    since = running_since(pod) or evidence.time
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
        evidence = replace(evidence, inspected_at=clock.now(), hidden_work=inside.busy, marks=inside.marks)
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
