"""Probes a notebook: reads its owner, and runs each function in `signs_of_use.py` against its Jupyter server."""

import time
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from sublet import clock, jupyter
from sublet.cluster.client import ApiError
from sublet.notebooks.activity.endpoint import running_since
from sublet.notebooks.activity.model import Activity
from sublet.notebooks.activity.signs_of_use import SIGNS_OF_USE, Probe, with_use
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.model import Notebook

# A server that has stayed up this long is no longer in a crash loop.
_RECOVERED_AFTER = timedelta(minutes=2)
_CLOCK_PRECISION = timedelta(seconds=2)


async def gather(deps: Dependencies, notebook: Notebook, earlier: Activity | None, status: str) -> Activity:
    """Probes the notebook once, and returns `earlier` brought up to date. `status` is what `%sublet status` shows."""
    pod, now = notebook.pod, clock.now()
    activity = await _owner(deps, notebook, _carried_over(notebook, earlier, now))
    if pod is None:
        return activity
    started = running_since(pod)
    if started != activity.started:
        activity = replace(
            activity, started=started, running_since=now if started else None, uses=None, magic_requests=None
        )
    if started is None:
        return replace(activity, crashing_since=(activity.crashing_since or now) if notebook.crashing(pod) else None)
    try:
        probe = Probe(deps, notebook, pod, await notebook.server(deps, pod), status, earlier.time if earlier else None)
        for sign in SIGNS_OF_USE:
            activity = await sign(probe, activity)
    except jupyter.JupyterError as error:
        activity = replace(activity, error=str(error), error_reason=error.reason)
    if not activity.error or now > (activity.running_since or now) + _RECOVERED_AFTER:
        activity = replace(activity, crashing_since=None)
    return _as_of(activity, clock.now())


def _carried_over(notebook: Notebook, earlier: Activity | None, now: datetime) -> Activity:
    """Returns what is still known from the last probe and from the GpuLoan, before this probe adds to it."""
    record, uid = notebook.record, notebook.pod.uid if notebook.pod else ""
    activity = _as_of(earlier if earlier and earlier.pod_uid == uid else Activity(uid, now), now)
    activity = replace(activity, busy=None, in_cell=False, error=None, gpu_quiet_since=None, gpu_error=None)
    if record.pod_uid != uid:
        return replace(activity, recorded_marks={})
    if record.marks != activity.recorded_marks:
        activity = replace(activity, marks=record.marks, recorded_marks=record.marks)
    # A use that was dated by a fast clock can appear later than the GpuLoan that records it, which is impossible.
    return with_use(activity, record.last_used and min(record.last_used, record.since or now))


def _as_of(activity: Activity, now: datetime) -> Activity:
    """Stamps the activity with `now`. If the operator's clock has been set since the last stamp, its times move too."""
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


async def _owner(deps: Dependencies, notebook: Notebook, activity: Activity) -> Activity:
    with suppress(ApiError):
        owner = await notebook.owner(deps).fetch() if notebook.identity else None
        return replace(activity, owner_annotations=owner.metadata.annotations if owner else {})
    return replace(activity, owner_annotations=None)
