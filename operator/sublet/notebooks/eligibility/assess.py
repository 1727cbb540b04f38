"""Assesses a notebook from its GpuLoan and its activity: its phase, and whether it may lend or take GPUs back. Pure."""

from dataclasses import replace
from datetime import datetime

from sublet.api.reasons import Reason
from sublet.cluster.pod import Pod
from sublet.notebooks.activity.model import Activity
from sublet.notebooks.eligibility.assessment import Assessment, join_clauses
from sublet.notebooks.eligibility.give_back import assess_stopped, may_move, why_no_gpus_yet
from sublet.notebooks.eligibility.lend import assess_use, refusal_to_lend
from sublet.notebooks.eligibility.user_requests import UserRequests
from sublet.notebooks.model import Notebook
from sublet.text import count, some


def assess(notebook: Notebook, activity: Activity | None, user_requests: UserRequests, now: datetime) -> Assessment:
    record, pod, move = notebook.record, notebook.pod, notebook.record.move
    obstacle = record.obstacle.message if record.obstacle else ""
    if record.step == "Restarting" and move:
        doing = "is stopping" if move.stop else f"is restarting with {count(move.to_gpus, 'GPU')}"
        return Assessment("Saving" if move.stop else "Restoring", doing, obstacle)
    if record.step == "Restoring":
        return Assessment("Restoring", "is having its variables restored", obstacle)
    if record.step == "Stopped":
        return assess_stopped(notebook, user_requests, now)
    if pod is None:
        return Assessment("Waiting", "has no pod")
    saving = Assessment("Saving", "is having its variables saved", idle_since=record.since)
    if move and move.evicted:
        detail = "its variables are being saved"
        if record.step == "Saved":
            detail = "it waits for a running cell" if activity and activity.in_cell else "it waits for the next request"
        return Assessment("Saving", "is being evicted", detail, record.since, reason=Reason.EVICTING)
    if move and (record.step == "Saving" or activity is None):
        # Jupyter would report Sublet's own save as work, so activity is ignored. The save itself watches for the user.
        if move.to_gpus > move.from_gpus:
            return replace(saving, may_take_back=True)
        if move.to_gpus == move.from_gpus:
            return replace(saving, may_move=True)
        allowed = not refusal_to_lend(
            notebook, pod, user_requests, now, asked=record.cause == "Asked", crashed=move.crashed
        )
        cause = record.cause if record.cause in ("Idle", "Asked") else "Job"
        return replace(saving, lends=cause if allowed else None, forced=move.forced)
    assessment = _at_rest(notebook, pod, activity, user_requests, now)
    if move and assessment.may_restart:
        return replace(assessment, phase=saving.phase, doing=saving.doing, detail="", reason="")
    return assessment


def _at_rest(
    notebook: Notebook, pod: Pod, activity: Activity | None, user_requests: UserRequests, now: datetime
) -> Assessment:
    use = assess_use(notebook, pod, activity, user_requests, now)
    if user_requests.problem:
        use = replace(use, detail=join_clauses(use.detail, user_requests.problem))
    if not notebook.short(pod) or use.phase == "Waiting":
        return use
    why_not = why_no_gpus_yet(notebook, pod, activity, user_requests, now)
    if user_requests.claim:
        use = replace(use, lends=None)
    unwanted = "" if user_requests.claim else " and no work waits for them"
    detail = why_not or f"the rest come once they are free{unwanted}"
    if notebook.record.problems:
        detail = f"not restored: {some(notebook.record.problems, 3)}; {detail}"
    if notebook.record.gpus_granted is not None:
        doing = f"has lent {count(notebook.entitled(pod) - notebook.gpus(pod), 'GPU')}"
        use = replace(use, may_move=may_move(notebook, pod, activity, use, user_requests, now))
        return replace(use, phase="Lent", doing=doing, detail=detail, reason="", may_take_back=not why_not)
    has = (
        f"it started with {notebook.gpus(pod)} of {count(notebook.requested(pod), 'GPU')}, because of its quota's caps"
    )
    return replace(use, detail=join_clauses(use.detail, has, detail), may_take_back=not why_not)
