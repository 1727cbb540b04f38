"""Decides whether a notebook that is short of GPUs is ready to be restarted with them. Pure."""

from dataclasses import replace
from datetime import datetime, timedelta

from sublet.api.reasons import Reason
from sublet.cluster.pod import Pod
from sublet.notebooks.activity.endpoint import running_since
from sublet.notebooks.activity.model import Activity
from sublet.notebooks.eligibility.assessment import PAUSE_WHEN_ASKED, Assessment, current_obstacle, used_within
from sublet.notebooks.eligibility.user_requests import UserRequests
from sublet.notebooks.model import Notebook
from sublet.planner.model import Wait

_HOW_TO_CLAIM = "run `%sublet claim` in it, or annotate it with sublet.dev/claim"
_LONGEST_SETTLING = timedelta(seconds=60)
_RESTART_ALLOWANCE = timedelta(seconds=15)


def settling_time(notebook: Notebook) -> timedelta:
    """Returns for how long unclaimed GPUs must stay free before they go back. A return that has begun goes on."""
    return min(notebook.idle_after, _LONGEST_SETTLING) if notebook.record.step in ("Lent", "Stopped") else timedelta(0)


def why_no_gpus_yet(
    notebook: Notebook, pod: Pod, activity: Activity | None, user_requests: UserRequests, now: datetime
) -> str | None:
    """Returns what the notebook must wait for, as a clause, or None if it can have its GPUs once they are free."""
    record = notebook.record
    if activity is None or activity.error or not running_since(pod):
        return "the rest come once it can be probed" + (f": {activity.error}" if activity and activity.error else "")
    if notebook.identity is None:
        unused = notebook.is_replica and not activity.kernels and not activity.last_used
        return None if unused else "delete its pod to have the rest"
    if obstacle := current_obstacle(notebook, activity, now):
        return f"the rest cannot come yet: {obstacle.message}"
    if user_requests.claim:
        in_use = activity.busy or used_within(activity, PAUSE_WHEN_ASKED, now)
        return "the rest come once they are free and no cell is running" if in_use else None
    if record.gpus_granted is not None and not _returns_by_itself(notebook, now):
        return f"to have them back, {_HOW_TO_CLAIM}"
    if activity.busy or used_within(activity, notebook.idle_after, now):
        return f"the rest come once they are free and it is quiet; to have them sooner, {_HOW_TO_CLAIM}"
    return None


def may_move(
    notebook: Notebook, pod: Pod, activity: Activity | None, use: Assessment, user_requests: UserRequests, now: datetime
) -> bool:
    """Whether a lender may be restarted elsewhere, so that an autoscaler can remove its node.

    `use` is what `assess_use` says about the lender.
    """
    if not (notebook.autoscaled and use.phase == "Idle" and activity) or notebook.held(pod) or user_requests.claim:
        return False
    return not (user_requests.kept_until(now) or current_obstacle(notebook, activity, now))


def _returns_by_itself(notebook: Notebook, now: datetime) -> bool:
    """Whether the GPUs come back without a claim.

    GPUs that were taken with no job waiting are free at once, so returning them would only move them back and forth.
    """
    record, policy = notebook.record, notebook.policy
    if policy.give_back == "OnRequest" or policy.reclaim == "WhenIdle":
        return False
    # The steps of the return itself renew `since`, and must not start the pause again.
    since = record.lent_at if record.step in ("Saving", "Saved") else record.since
    return record.cause != "Asked" or since is None or now >= since + notebook.idle_after


def assess_stopped(notebook: Notebook, user_requests: UserRequests, now: datetime) -> Assessment:
    record = notebook.record
    by_us = record.move is not None and record.move.owner_stopped
    if record.obstacle and now < record.obstacle.retry_time:
        return Assessment("Stopped", "is stopped", record.obstacle.message)
    over_cap = record.cause == "Cap" and notebook.quota is not None
    if by_us and (user_requests.claim or (not over_cap and _returns_by_itself(notebook, now))):
        return Assessment(
            "Stopped", "is stopped", "it starts again, with its variables, once its GPUs are free", may_take_back=True
        )
    return Assessment("Stopped", "is stopped", "start it again to have its variables back")


def claim_waits(wait: Wait) -> str:
    """Says why a claim waits, and when the GPUs will be back. The time is rounded up, so that it seldom changes."""
    if wait.until is None:
        return f"its claim waits, and no time can be given, because what is in its way has no known end: {wait.message}"
    back = (wait.until + _RESTART_ALLOWANCE + timedelta(minutes=1)).replace(second=0)
    return f"its claim waits, and the GPUs should be back by {back:%Y-%m-%dT%H:%M:%SZ}: {wait.message}"


def with_gpus_taken(notebook: Notebook, assessment: Assessment) -> Assessment:
    """Adds that the notebook's lent GPUs have gone to a pod that Sublet would not have put there."""
    taken = (
        f"another pod has taken its lent GPUs on {notebook.record.lent_on}, and may keep them for longer than"
        f" claimWithin ({notebook.policy.claim_within})"
    )
    return replace(assessment, detail=f"{taken}; {assessment.detail}", reason=Reason.LENT_GPUS_TAKEN)
