"""Brings notebooks to the planner, and acts on its answers."""

import asyncio
import logging
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial

from sublet import clock
from sublet.api.base import EPOCH
from sublet.cluster.cache import Cache
from sublet.cluster.pod import Pod
from sublet.cluster.workqueue import Work, WorkQueue
from sublet.cluster.writer import NewEvent
from sublet.notebooks.activity import probes
from sublet.notebooks.activity.model import Activity, interval, usable
from sublet.notebooks.admission.gates import lift_gate
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.discovery import find_notebooks, quotas_by_namespace
from sublet.notebooks.eligibility import restart_checks
from sublet.notebooks.eligibility.assess import assess
from sublet.notebooks.eligibility.assessment import Assessment
from sublet.notebooks.eligibility.user_requests import user_requests_of
from sublet.notebooks.loan.preflight import Preflight
from sublet.notebooks.loan.steps import next_step
from sublet.notebooks.model import Notebook
from sublet.notebooks.snapshot import NotebookSnapshot, cap_of, guaranteed
from sublet.notebooks.status.notifications import notification_for, status_for
from sublet.notebooks.status.quota import QuotaStatusWriter
from sublet.notebooks.view import NotebookView
from sublet.planner.model import Plan, Resize
from sublet.snapshot.builder import SnapshotBuilder

log = logging.getLogger(__name__)

_PROBES_AT_ONCE = 64
_MAX_SETTLING = timedelta(seconds=60)
_PROBE_FOLLOWS_WITHIN = timedelta(seconds=10)
_BETWEEN_RETRIES = timedelta(seconds=1)
_BOUND_WITHIN = timedelta(seconds=30)  # kube-scheduler backs off for 10 s at most


@dataclass
class _NotebookMemo:
    """What the operator remembers of a notebook. Losing it only delays a loan."""

    activity: Activity | None = None
    current: bool = False
    """No step of a loan has been taken since the evidence was gathered."""
    shown: Assessment | None = None
    offered_since: datetime | None = None
    nominated_since: datetime | None = None
    scheduler_refused: str = ""
    """The uid of a pod that was not bound although its room was free."""
    refused: tuple[str, datetime] | None = None
    """The uid of a pod that kube-scheduler refuses, and when the operator first saw that."""
    check_result: restart_checks.CheckResult | None = None
    stepped_at: datetime = EPOCH
    stepped_on: object = None
    notified: dict[str, tuple[object, datetime]] = field(default_factory=dict)


class NotebookController:
    def __init__(self, cache: Cache, deps: Dependencies, tasks: WorkQueue) -> None:
        self._cache, self._deps, self._tasks = cache, deps, tasks
        self._quota_statuses = QuotaStatusWriter(cache, deps.writer, tasks)
        self._preflight = Preflight(deps, cache)
        self._checks: list[tuple[Notebook, object]] = []
        self._memos: dict[str, _NotebookMemo] = {}
        self._ungating: dict[str, str | None] = {}
        self._probes = asyncio.Semaphore(_PROBES_AT_ONCE)
        self._unproven_probes = asyncio.Semaphore(_PROBES_AT_ONCE)  # so that hung notebooks delay only each other
        self.cases: list[NotebookView] = []

    def survey(self, builder: SnapshotBuilder) -> None:
        builder.caps += filter(None, map(cap_of, self._cache.notebook_quotas))
        notebooks = find_notebooks(self._cache)
        self._memos = {notebook.key: self._memos.get(notebook.key) or _NotebookMemo() for notebook in notebooks}
        self.cases, self._checks = [], []
        within = guaranteed(notebooks, quotas_by_namespace(self._cache), builder.policy)
        for notebook in notebooks:
            try:
                self.cases.append(self._survey(notebook, builder, notebook.key in within))
            except Exception:
                log.exception("Cannot handle %s", notebook.key)

    def act(self, plan: Plan, now: datetime) -> None:
        for index, view in enumerate(self.cases):
            self.cases[index] = view = self._with_plan(view, plan, now)
            try:
                self._notify(view, now)
                self._act(view, plan.notebooks.get(view.notebook.key), now)
            except Exception:
                log.exception("Cannot handle %s", view.notebook.key)
        for notebook, inputs in self._checks:
            check = partial(self._check, notebook, inputs, self._memos[notebook.key])
            self._tasks.start(f"check of {notebook.key}", check)
        self._lift_gates(plan)
        self._quota_statuses.report(self.cases, now)

    def _with_plan(self, view: NotebookView, plan: Plan, now: datetime) -> NotebookView:
        notebook, memo = view.notebook, self._memos[view.notebook.key]
        uid = notebook.pod.uid if notebook.pod else ""
        memo.nominated_since = (memo.nominated_since or now) if uid in plan.nominated_nodes else None
        if memo.nominated_since and now > memo.nominated_since + _BOUND_WITHIN:
            memo.scheduler_refused = uid
        if not (notebook.pod and notebook.pod.unschedulable):
            memo.refused = None
        else:
            memo.refused = memo.refused if memo.refused and memo.refused[0] == uid else (uid, now)
            view = replace(view, refused_since=memo.refused[1])
        if wait := plan.pending_notebooks.get(uid) or plan.waiting.get(uid):
            detail = wait.message
        elif wait := plan.waiting.get(notebook.key):
            detail = "; ".join(filter(None, (view.assessment.detail, f"its claim waits: {wait.message}")))
        else:
            return view
        return replace(view, assessment=replace(view.assessment, detail=detail), wait=wait)

    def _survey(self, notebook: Notebook, builder: SnapshotBuilder, within_guarantee: bool) -> NotebookView:
        memo, now = self._memos[notebook.key], builder.now
        latest = usable(memo.activity, notebook, now)
        user_requests = user_requests_of(notebook, latest, now)
        if self._deps.releasing:
            user_requests = replace(user_requests, claim=True, lend=False)
        activity = latest if memo.current else None
        assessment = assess(notebook, activity, user_requests, now)
        check_result = self._check_result(notebook, assessment, now)
        assessment = restart_checks.restricted(notebook, assessment, user_requests, check_result)
        just_stepped = not memo.current and now < memo.stepped_at + _PROBE_FOLLOWS_WITHIN
        if memo.shown and just_stepped and notebook.record.move is None:
            assessment = replace(
                memo.shown, lends=None, may_take_back=False
            )  # so that status does not flicker through Unknown
        memo.shown = assessment
        saved = notebook.record.step == "Saved" and activity is not None and check_result is not None
        scheduler_refused = notebook.pod is not None and notebook.pod.uid == memo.scheduler_refused
        # Each step of a move outdates the verdict, but the planner must go on seeing the same next pod meanwhile.
        latest_result = memo.check_result if notebook.record.step in ("Saving", "Saved") else check_result
        view = NotebookView(
            notebook,
            activity,
            user_requests,
            assessment,
            saved=saved,
            guaranteed=within_guarantee,
            scheduler_refused=scheduler_refused,
            next_pod=latest_result.next_pod if latest_result else None,
        )
        NotebookSnapshot(builder, view).add(self._ungating)
        return view

    def _check_result(
        self, notebook: Notebook, assessment: Assessment, now: datetime
    ) -> restart_checks.CheckResult | None:
        """Whether a restart would bring it back, if that is known. A check is asked for when one is due."""
        if not (assessment.lends or assessment.may_take_back or assessment.lends_at):
            return None
        inputs = restart_checks.inputs_of(notebook, self._cache), self._preflight.outages[notebook.namespace]
        latest = self._memos[notebook.key].check_result
        check_result = latest if latest and latest.inputs == inputs else None
        if restart_checks.check_due(notebook, assessment, check_result, now):
            self._checks.append((notebook, inputs))
        return check_result

    async def _check(self, notebook: Notebook, inputs: object, memo: _NotebookMemo) -> None:
        memo.check_result = await restart_checks.check(self._preflight, notebook, inputs)

    def _act(self, view: NotebookView, resize: Resize | None, now: datetime) -> None:
        """Probes and steps share one task, so that no probe can mistake Sublet's own work for the user's."""
        notebook, memo = view.notebook, self._memos[view.notebook.key]
        if step := next_step(self._deps, self._preflight, view, self._debounced(view, memo, resize, now), now):
            state = notebook.record, notebook.pods  # a step that changed nothing is being retried
            due = state != memo.stepped_on or now > memo.stepped_at + _BETWEEN_RETRIES
            if due and self._tasks.start(notebook.key, partial(self._take, step, memo)):
                memo.stepped_on = state
            return
        due = view.evidence is None or now > view.evidence.time + interval(notebook)
        if due and notebook.record.step in ("Kept", "Saved", "Lent", "Stopped") and not notebook.twins:
            routine = view.evidence is not None and notebook.record.move is None
            self._tasks.start(notebook.key, partial(self._probe, view, memo), wake=not routine)

    def _debounced(
        self, view: NotebookView, memo: _NotebookMemo, resize: Resize | None, now: datetime
    ) -> Resize | None:
        """Lent GPUs go back only after staying free for a while, so that back-to-back jobs cost no restarts."""
        notebook = view.notebook
        held = notebook.gpus(notebook.pod) if notebook.pod else 0
        returning = (
            resize and view.assessment.may_take_back and resize.requirements.requests.get(notebook.resource, 0) > held
        )
        if not returning or notebook.record.step not in ("Lent", "Stopped"):
            memo.offered_since = None
            return resize
        memo.offered_since = memo.offered_since or now
        waited = now >= memo.offered_since + min(notebook.idle_after, _MAX_SETTLING)
        return resize if waited or view.user_requests.claim else None

    async def _take(self, step: Work, memo: _NotebookMemo) -> None:
        try:
            await step()
        finally:
            memo.current, memo.stepped_at = False, clock.now()

    async def _probe(self, view: NotebookView, memo: _NotebookMemo) -> None:
        async with self._unproven_probes if memo.activity is None or memo.activity.error else self._probes:
            memo.activity = await probes.gather(self._deps, view.notebook, memo.activity, status_for(view))
            memo.current = True

    def _notify(self, view: NotebookView, now: datetime) -> None:
        notification, notified, pod = (
            notification_for(view, now),
            self._memos[view.notebook.key].notified,
            view.notebook.pod,
        )
        if notification is None or pod is None:
            return
        occasion, when = notified.get(notification.event.reason, (None, EPOCH))
        if occasion == notification.occasion or now < when + notification.pause:
            return
        if self._tasks.start(f"notice to {view.notebook.key}", partial(self._send, pod, notification.event)):
            notified[notification.event.reason] = notification.occasion, now

    async def _send(self, pod: Pod, event: NewEvent) -> None:
        await self._deps.writer.record(pod.namespace, pod.reference(), event)
        if self._deps.chat:
            await self._deps.chat(event.message)

    def _lift_gates(self, plan: Plan) -> None:
        """A pod stays gated only while the planner or a restart needs it to."""
        moving = (view.notebook for view in self.cases if view.notebook.record.step in ("Restarting", "Stopped"))
        held = {notebook.pod.uid for notebook in moving if notebook.pod}
        for pod in self._cache.gated_pods:
            free = pod.uid not in held and not plan.pending_notebooks.get(pod.uid) and not pod.terminating
            nominated_node = plan.nominated_nodes.get(pod.uid)
            if free and self._tasks.start(
                f"gate of pod {pod.namespace}/{pod.name}", partial(self._ungate, pod, nominated_node)
            ):
                self._ungating[pod.uid] = nominated_node

    async def _ungate(self, pod: Pod, nominated_node: str | None) -> None:
        try:
            await lift_gate(self._deps.writer, pod, nominated_node)
        finally:
            self._ungating.pop(pod.uid, None)
