"""Withholds a notebook from the planner until it is known that a restart would bring it back.

The checks in `loan/preflight.py` take several requests, so they run as tasks beside the loop, and the controller
remembers their result.
"""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sublet import clock
from sublet.api.reasons import Reason
from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError
from sublet.cluster.pod import Pod
from sublet.notebooks.activity.endpoint import unwatched_gpus
from sublet.notebooks.activity.model import interval
from sublet.notebooks.eligibility.assessment import Assessment, Refusal
from sublet.notebooks.eligibility.user_requests import UserRequests
from sublet.notebooks.loan.preflight import Preflight
from sublet.notebooks.model import Notebook
from sublet.notebooks.owners import WouldNotReturn

# A notebook is checked shortly before it goes idle, so that it can lend from the first moment.
_AHEAD = timedelta(seconds=15)
# An old pass does no harm, because each move checks again before the save, after it, and before deleting the pod.
_PASS_LASTS = timedelta(minutes=5)
# After this many failed restarts in a row, Sublet restarts a notebook only when its user asks.
_MAX_FAILED_RESTARTS = 3


@dataclass(frozen=True)
class CheckResult:
    inputs: object
    """What the check was based on. The result no longer applies once this has changed."""
    time: datetime
    cannot_lend: Refusal | None = None
    cannot_take_back: Refusal | None = None
    next_pod: Pod | None = None
    """The next pod as admission would make it, if a dry run could show that."""


def inputs_of(notebook: Notebook, cache: Cache) -> object:
    """Returns the inputs of a check that are cached, and so cost nothing to watch. Each step of a loan changes them."""
    pod = notebook.pod
    if pod is None:
        return notebook.record.since, notebook.entitled(None)
    node = cache.nodes.get("", pod.spec.node_name or "")
    place = node and (node.spec, node.metadata.labels, node.is_down)
    claims = [cache.claims.get(pod.namespace, name) for name in pod.spec.claims]
    quotas = [quota.spec for quota in cache.resource_quotas_in[pod.namespace]]
    rules = cache.namespace_objects.get("", pod.namespace), cache.limit_ranges_in[pod.namespace], quotas
    return notebook.record.since, notebook.entitled(pod), notebook.policy, pod.uid, place, claims, rules


def check_due(notebook: Notebook, assessment: Assessment, check_result: CheckResult | None, now: datetime) -> bool:
    """Whether to start a check. `assessment` is the one from before `restricted` was applied."""
    soon = assessment.lends_at is not None and now > assessment.lends_at - _AHEAD
    if notebook.record.step == "Saving" or not (assessment.may_restart or soon):
        return False
    if check_result is None:
        return True
    often = check_result.cannot_lend or check_result.cannot_take_back or notebook.record.step == "Saved"
    return now > check_result.time + (3 * interval(notebook) if often else _PASS_LASTS)


async def check(preflight: Preflight, notebook: Notebook, inputs: object) -> CheckResult:
    pod, least = notebook.pod, notebook.policy.min_gpus_per_notebook
    check_result = CheckResult(inputs, clock.now())
    if pod is None or notebook.short(pod):
        try:
            check_result = replace(check_result, next_pod=await preflight.returning(notebook, notebook.entitled(pod)))
        except (WouldNotReturn, ApiError) as error:
            check_result = replace(check_result, cannot_take_back=refusal_for(error))
    if pod and notebook.gpus(pod) > least and not notebook.is_replica:
        try:
            check_result = replace(
                check_result, next_pod=await preflight.lending(notebook, least, stop=notebook.lends_by_stopping)
            )
        except (WouldNotReturn, ApiError) as error:
            check_result = replace(check_result, cannot_lend=refusal_for(error))
    return replace(check_result, time=clock.now())


def refusal_for(error: WouldNotReturn | ApiError) -> Refusal:
    if isinstance(error, WouldNotReturn):
        return Refusal(error.reason, str(error))
    return Refusal(Reason.WOULD_NOT_RETURN, f"its next pod could not be checked ({error}); Sublet will try again")


def restricted(
    notebook: Notebook, assessment: Assessment, user_requests: UserRequests, check_result: CheckResult | None
) -> Assessment:
    """Returns the assessment without the restarts that are not known to be safe."""
    if not assessment.may_restart:
        return assessment
    under_way = notebook.record.step in ("Saving", "Saved")
    cannot_lend, cannot_take_back = (
        (check_result.cannot_lend, check_result.cannot_take_back) if check_result else (None, None)
    )
    if not under_way:
        cannot_lend = cannot_lend or _unless_asked(notebook, user_requests.lend, "lend")
        cannot_take_back = cannot_take_back or _unless_asked(notebook, user_requests.claim, "claim")
    if assessment.lends and cannot_lend:
        doing = "is idle, but cannot lend" if assessment.phase == "Idle" else assessment.doing
        assessment = replace(
            assessment, doing=doing, detail=cannot_lend.message, blocked=cannot_lend.reason, reason=cannot_lend.reason
        )
        assessment = replace(assessment, lends=None, lends_later=False, lends_at=None)
    if assessment.may_take_back and cannot_take_back:
        assessment = replace(
            assessment, may_take_back=False, detail=f"its GPUs cannot come back yet: {cannot_take_back.message}"
        )
    if cannot_take_back:
        assessment = replace(assessment, may_move=False)
    if check_result is None and not under_way:
        return assessment.without_restarts
    return assessment


def why_given_up(notebook: Notebook) -> str | None:
    """Returns why Sublet no longer restarts the notebook unasked. The count is in the GpuLoan, so it persists."""
    record, allowed = notebook.record, _MAX_FAILED_RESTARTS
    if notebook.group:
        # A Deployment's replicas cannot be told apart, so every restart counts, and each replica allows one more.
        record, allowed = notebook.group.record, allowed + len(notebook.group.replicas)
    if record.failed_restarts < allowed:
        return None
    return f"Sublet has given up after {record.failed_restarts} failed restarts ({record.last_failure})"


def _unless_asked(notebook: Notebook, asked: bool, request: str) -> Refusal | None:
    """Returns what keeps Sublet from restarting the notebook, unless its user has asked for the restart."""
    if asked and not notebook.is_replica:
        return None
    if why := why_given_up(notebook):
        cure = (
            "delete its pod"
            if notebook.is_replica
            else f"run `%sublet {request}`, or annotate it with sublet.dev/{request}"
        )
        return Refusal(Reason.RESTARTS_FAILED, f"{why}; once that is put right, {cure}")
    if notebook.pod and notebook.gpus(notebook.pod) and (why := unwatched_gpus(notebook.pod, notebook.resource)):
        return Refusal(Reason.UNWATCHED_CONTAINER, why)
    return None
