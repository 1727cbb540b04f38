"""Decides whether a notebook is in use, and whether it may lend its GPUs. Pure."""

from dataclasses import replace
from datetime import datetime

from sublet.api.base import parse_duration
from sublet.api.loan import Cause
from sublet.api.reasons import BLOCKED_CURES, Reason
from sublet.cluster.pod import Pod
from sublet.notebooks.activity.endpoint import crashing, persistent_paths, running_since, unwatched_gpus
from sublet.notebooks.activity.model import Activity
from sublet.notebooks.eligibility.assessment import (
    PAUSE_WHEN_ASKED,
    Assessment,
    Refusal,
    current_obstacle,
    join_clauses,
    used_within,
)
from sublet.notebooks.eligibility.user_requests import UserRequests
from sublet.notebooks.model import Notebook, gated
from sublet.notebooks.owners.deployment import SEVERAL_REPLICAS
from sublet.text import count


def assess_use(
    notebook: Notebook, pod: Pod, activity: Activity | None, user_requests: UserRequests, now: datetime
) -> Assessment:
    if unknown := _unknown(pod, activity):
        return unknown
    assert activity
    since, crashed = activity.quiet_since(pod), crashing(pod)
    # A notebook that was already idle when its quota was created still gets its warning first.
    lends_at = max(
        since + notebook.idle_after, notebook.quota.metadata.created + notebook.warn_before if notebook.quota else since
    )
    asked = user_requests.lend and not activity.busy and not used_within(activity, PAUSE_WHEN_ASKED, now)
    refusal = refusal_to_lend(notebook, pod, user_requests, now, asked=asked, crashed=crashed)
    obstacle = current_obstacle(notebook, activity, now)
    if asked and not refusal and not obstacle:
        return Assessment("Idle", "has been offered by its user", idle_since=since, lends="Asked")
    over_cap = ""
    if notebook.gpus(pod) < notebook.requested(pod) and not notebook.short(pod):
        over_cap = (
            f"its quota allows it {notebook.gpus(pod)} of the {count(notebook.requested(pod), 'GPU')} it asks for"
        )
    inspected = crashed or not notebook.held(pod) or (activity.inspected_at and activity.inspected_at >= since)
    if activity.busy or now < lends_at or not inspected:
        waiting = f"has been quiet for less than idleAfter ({notebook.policy.idle_after})"
        kept = refusal.message if refusal and refusal.reason in (Reason.KEPT, Reason.OWN_CLAIMS) else ""
        detail = join_clauses(over_cap, kept, obstacle.message if obstacle and user_requests.lend else "")
        active = Assessment(
            "Active", activity.busy or ("keeps crashing" if crashed else waiting), detail, lends_later=not refusal
        )
        if not (activity.busy or refusal):
            active = replace(active, lends_at=lends_at)
        return _with_gpu_quiet_limit(notebook, activity, active, bool(refusal or obstacle), now)
    if activity.gpu_error:
        return Assessment(
            "Unknown", "has no GPU metrics, so it may be in use", activity.gpu_error, reason=Reason.NO_GPU_METRICS
        )
    if refusal:
        reason, detail = refusal.reason, refusal.message
        blocked = reason if reason in BLOCKED_CURES else None  # The other reasons leave it nothing to lend.
        return Assessment("Idle", "is idle, but does not lend", detail, since, blocked=blocked, reason=reason)
    if obstacle and obstacle.reason == Reason.IN_USE:
        return Assessment("Active", "has work running", obstacle.message, reason=Reason.IN_USE)
    if obstacle:
        return Assessment(
            "Idle", "is idle, but cannot lend", obstacle.message, since, blocked=obstacle.reason, reason=obstacle.reason
        )
    doing = "keeps crashing" if crashed else "is idle"
    return Assessment("Idle", doing, over_cap, since, lends=_cause_when_idle(notebook), lends_at=lends_at)


def _cause_when_idle(notebook: Notebook) -> Cause:
    return "Idle" if notebook.policy.reclaim == "WhenIdle" else "Job"


def _with_gpu_quiet_limit(
    notebook: Notebook, activity: Activity, active: Assessment, barred: bool, now: datetime
) -> Assessment:
    """Applies gpuQuietLimit. A notebook can look busy while its GPUs do nothing, as when a kernel has hung."""
    limit = notebook.policy.gpu_quiet_limit
    quiet_since = activity.gpu_quiet_since
    if limit and (doubt := activity.gpu_unprovable or activity.gpu_error):
        return replace(active, detail=f"gpuQuietLimit does not apply: {doubt}")
    if quiet_since is None or now < quiet_since + (parse_duration(limit) if limit else notebook.idle_after):
        return active
    if limit is None:
        note = "its GPUs have been quiet for longer than idleAfter; only gpuQuietLimit would lend them"
        return replace(active, detail=note) if activity.busy else active
    note = f"its GPUs have been quiet for longer than gpuQuietLimit ({limit})"
    if activity.in_cell and notebook.policy.state == "Preserve":
        note += ", but a busy kernel cannot be saved"
        return replace(active, detail=note, blocked=Reason.BUSY_KERNEL, reason=Reason.BUSY_KERNEL)
    if barred:
        return replace(active, detail=join_clauses(note, active.detail))
    return replace(active, detail=note, idle_since=quiet_since, lends=_cause_when_idle(notebook), forced=True)


def _unknown(pod: Pod, activity: Activity | None) -> Assessment | None:
    """Returns an assessment if the pod is not running or has no good probe, so that its use is not known."""
    if gated(pod):
        return Assessment("Waiting", "waits to start")
    if not pod.spec.node_name:
        return Assessment("Waiting", "has no node yet", pod.unschedulable.message if pod.unschedulable else "")
    if crashing(pod) and activity and activity.crashing_since:
        return None
    if not running_since(pod):
        return Assessment("Unknown", "is not running", reason=Reason.NOT_RUNNING)
    if activity is None or (activity.crashing_since and not activity.error):
        return Assessment("Unknown", "has not been probed yet", reason=Reason.NOT_PROBED)
    if activity.error:
        return Assessment(
            "Unknown", "cannot be probed, so it may be in use", activity.error, reason=activity.error_reason
        )
    return None


def refusal_to_lend(
    notebook: Notebook, pod: Pod, user_requests: UserRequests, now: datetime, *, asked: bool, crashed: bool
) -> Refusal | None:
    """Returns why the notebook would not lend however idle it were."""
    policy = notebook.policy
    if notebook.quota is None:
        return Refusal(Reason.NO_QUOTA, "no NotebookGpuQuota selects it")
    if notebook.own_devices:
        return Refusal(Reason.OWN_CLAIMS, "it cannot lend GPUs that it has through a ResourceClaim of its own")
    if policy.reclaim == "Never" and not asked:
        return Refusal(Reason.RECLAIM_NEVER, "its quota has reclaim: Never")
    if not notebook.gpus(pod):
        return Refusal(Reason.NO_GPUS, "it has no GPUs")
    if notebook.gpus(pod) <= policy.min_gpus_per_notebook:
        return Refusal(Reason.AT_MINIMUM, f"its quota has minGpusPerNotebook: {policy.min_gpus_per_notebook}")
    if (until := user_requests.kept_until(now)) and not asked:
        capped = f" (maxKeep is {policy.max_keep} a day)" if until < user_requests.pins[-1].asked else ""
        return Refusal(Reason.KEPT, f"its user has pinned its GPUs until {until:%Y-%m-%dT%H:%M:%SZ}{capped}")
    if notebook.is_replica:
        return Refusal(Reason.SEVERAL_REPLICAS, SEVERAL_REPLICAS)
    if notebook.identity is None:
        return Refusal(Reason.NO_OWNER, "nothing would recreate its pod; run it under a Deployment or a StatefulSet")
    if unwatched := unwatched_gpus(pod, notebook.resource):
        return Refusal(Reason.UNWATCHED_CONTAINER, unwatched)
    if policy.state == "Preserve" and not crashed and not persistent_paths(pod):
        return Refusal(
            Reason.NO_VOLUME,
            "it has no persistent volume to keep its work on; mount one, or set the quota's state to BestEffort",
        )
    return None
