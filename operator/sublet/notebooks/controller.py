"""The notebooks' part of each cycle: it adds them to the planner's snapshot, and then carries out the plan."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial

from sublet import clock
from sublet.api.base import EPOCH
from sublet.cluster import holds
from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError
from sublet.cluster.pod import Pod
from sublet.cluster.workqueue import Work, WorkQueue
from sublet.cluster.writer import NewEvent
from sublet.notebooks import consolidation
from sublet.notebooks.activity import probes
from sublet.notebooks.activity.model import Activity, interval, usable
from sublet.notebooks.admission.gates import lift_gate
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.discovery import find_notebooks, quotas_by_namespace
from sublet.notebooks.eligibility import restart_checks
from sublet.notebooks.eligibility.assess import assess
from sublet.notebooks.eligibility.assessment import Assessment, join_clauses
from sublet.notebooks.eligibility.give_back import claim_waits, with_gpus_taken
from sublet.notebooks.eligibility.user_requests import UserRequests, user_requests_of
from sublet.notebooks.loan import save_check
from sublet.notebooks.loan.next_action import Answer, next_action
from sublet.notebooks.loan.preflight import Preflight
from sublet.notebooks.model import Notebook, gated
from sublet.notebooks.owners import OwnerError
from sublet.notebooks.snapshot import NotebookSnapshot, cap_of, guaranteed
from sublet.notebooks.status.notifications import notification_for, status_for
from sublet.notebooks.status.quota import QuotaStatusWriter
from sublet.notebooks.view import NotebookView
from sublet.planner.model import Deferred, Hold, Plan, Wait
from sublet.snapshot.builder import SnapshotBuilder

log = logging.getLogger(__name__)

_PROBES_AT_ONCE = 64
_PROBE_FOLLOWS_WITHIN = timedelta(seconds=10)
_BETWEEN_RETRIES = timedelta(seconds=1)
_BOUND_WITHIN = timedelta(seconds=30)  # kube-scheduler backs off for 10 s at most
# A notebook whose action has failed is withheld from the planner for this long, so that waiting work turns to others.
_WITHHELD_AFTER_ERROR = timedelta(minutes=1)
_ERROR = "Sublet met an unexpected error; see the operator's log"
_FAILED = Assessment("Unknown", "cannot be assessed", _ERROR)


@dataclass
class _NotebookMemo:
    """What the operator remembers about a notebook between cycles. Losing it in a restart only delays a loan."""

    activity: Activity | None = None
    current: bool = False
    """Whether `activity` is up to date: no action of a loan has run since the last probe."""
    shown: Assessment | None = None
    """The assessment from the last cycle."""
    nominated_since: datetime | None = None
    """Since when the planner has had free room for the notebook's unbound pod."""
    waits_for: tuple[str, Wait] | None = None
    """The status detail and the wait from the last cycle in which the planner did not defer the notebook."""
    scheduler_refused: str = ""
    """The uid of a pod that kube-scheduler did not bind although there was room for it."""
    unschedulable: tuple[str, datetime] | None = None
    """The uid of a pod that kube-scheduler refuses, and when the operator first saw that."""
    check_result: restart_checks.CheckResult | None = None
    acted_at: datetime = EPOCH
    """When the last action of a loan ended."""
    acted_on: object = None
    """The loan's status and the pods when that action began."""
    notified: dict[str, tuple[object, datetime]] = field(default_factory=dict)
    """For each kind of notification, the occasion of the last one and when it was sent."""
    failed_at: datetime = EPOCH
    """When choosing or running an action last raised an unexpected exception."""

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        """Sets `failed_at`. Failed requests are expected and are retried, so they do not count."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, ApiError | OwnerError):
                self.failed_at = clock.now()
            raise


class NotebookController:
    def __init__(self, cache: Cache, deps: Dependencies, tasks: WorkQueue) -> None:
        self._cache, self._deps, self._tasks = cache, deps, tasks
        self._quota_statuses = QuotaStatusWriter(cache, deps.writer, tasks)
        self._preflight = Preflight(deps, cache)
        self._checks: list[tuple[Notebook, object]] = []
        self._planned: set[str] = set()
        """The keys of the notebooks that were assessed and added to this cycle's snapshot without an error."""
        self._asked: set[str] = set()
        """The keys of the notebooks and the uids of the pods that this cycle's snapshot asks the planner about."""
        self._memos: dict[str, _NotebookMemo] = {}
        self._ungating: dict[str, str | None] = {}
        """The uids of the pods whose gates are being lifted, and the nodes that they are pinned to."""
        self._probes = asyncio.Semaphore(_PROBES_AT_ONCE)
        # Notebooks that are new or failed their last probe have their own limit, so hung ones delay only each other.
        self._unproven_probes = asyncio.Semaphore(_PROBES_AT_ONCE)
        self._holds: frozenset[Hold] = frozenset()
        self.views: list[NotebookView] = []

    def add_to_snapshot(self, builder: SnapshotBuilder) -> None:
        builder.caps += filter(None, map(cap_of, self._cache.notebook_quotas))
        notebooks = find_notebooks(self._cache, builder.others.own_devices)
        self._memos = {notebook.key: self._memos.get(notebook.key) or _NotebookMemo() for notebook in notebooks}
        self.views, self._checks, self._planned = [], [], set()
        within = guaranteed(notebooks, quotas_by_namespace(self._cache), builder.policy)
        for notebook in notebooks:
            view = NotebookView(notebook, None, UserRequests(), _FAILED)
            with self._isolated(notebook):
                view = self._assess(notebook, builder.now, notebook.key in within)
            with self._isolated(notebook):  # Even a notebook that could not be assessed has its GPUs counted.
                NotebookSnapshot(builder, view).add(self._ungating)
                if view.assessment is not _FAILED:
                    self._planned.add(notebook.key)
            self.views.append(view if notebook.key in self._planned else replace(view, assessment=_FAILED))
        self._asked = {each.key for each in builder.lenders} | {each.key for each in builder.pending_notebooks}
        self._asked |= {each.key for each in (*builder.give_back_requests, *builder.movable_notebooks)}

    def act(self, plan: Plan, now: datetime) -> None:
        self._holds = holds.in_force(self._cache)
        for index, view in enumerate(self.views):
            if view.notebook.key not in self._planned:
                continue  # Nothing is known about this notebook, so nothing is safe to do.
            with self._isolated(view.notebook), self._memos[view.notebook.key].noting_errors():
                self.views[index] = view = self._with_plan(view, plan, now)
                self._act(view, self._answer(view.notebook, plan), now)
            with self._isolated(view.notebook):
                self._notify(view, now)
        for notebook, inputs in self._checks:
            check = partial(self._check, notebook, inputs, self._memos[notebook.key])
            self._tasks.start(f"check of {notebook.key}", check)
        self._lift_gates(plan)
        protected = [] if self._deps.releasing else [view.notebook for view in self.views]
        consolidation.reconcile(self._cache, self._deps.writer, self._tasks, protected)
        self.views = self._quota_statuses.report(self.views, now)

    @contextmanager
    def _isolated(self, notebook: Notebook) -> Iterator[None]:
        """Keeps an unexpected exception from ending the cycle for everybody else."""
        try:
            yield
        except Exception:
            log.exception("Cannot handle %s", notebook.key)

    def _answer(self, notebook: Notebook, plan: Plan) -> Answer:
        """A notebook that neither offers GPUs nor asks for any is not resized, even if the planner deferred work."""
        return plan.for_notebook(notebook.key) if notebook.key in self._asked else None

    def _with_plan(self, view: NotebookView, plan: Plan, now: datetime) -> NotebookView:
        """Adds to the view why the planner makes the notebook wait, and since when kube-scheduler refuses its pod."""
        notebook, memo = view.notebook, self._memos[view.notebook.key]
        uid = notebook.pod.uid if notebook.pod else ""
        gate = plan.pending_notebooks.get(uid)
        if not (isinstance(gate, Deferred) or isinstance(self._answer(notebook, plan), Deferred)):
            memo.nominated_since = (memo.nominated_since or now) if uid in plan.nominated_nodes else None
            if memo.nominated_since and now > memo.nominated_since + _BOUND_WITHIN:
                memo.scheduler_refused = uid
            if wait := gate or plan.waiting.get(uid):
                memo.waits_for = wait.message, wait
            elif wait := plan.waiting.get(notebook.key):
                detail = join_clauses(view.assessment.detail, claim_waits(wait))
                memo.waits_for = detail, wait
            else:
                memo.waits_for = None
        if not (notebook.pod and notebook.pod.unschedulable):
            memo.unschedulable = None
        else:
            if memo.unschedulable is None or memo.unschedulable[0] != uid:
                memo.unschedulable = uid, now
            view = replace(view, refused_since=memo.unschedulable[1])
        if memo.waits_for:
            detail, wait = memo.waits_for
            view = replace(view, assessment=replace(view.assessment, detail=detail), wait=wait)
        if notebook.key in plan.overstayed and view.assessment.phase in ("Lent", "Stopped"):
            view = replace(view, assessment=with_gpus_taken(notebook, view.assessment))
        return view

    def _assess(self, notebook: Notebook, now: datetime, within_guarantee: bool) -> NotebookView:
        memo = self._memos[notebook.key]
        latest = usable(memo.activity, notebook, now)
        user_requests = user_requests_of(notebook, latest, now)
        if self._deps.releasing:
            user_requests = replace(user_requests, claim=True, lend=False)
        activity = latest if memo.current else None
        assessment = assess(notebook, activity, user_requests, now)
        check_result = self._check_result(notebook, assessment, now)
        assessment = restart_checks.restricted(notebook, assessment, user_requests, check_result)
        just_acted = not memo.current and now < memo.acted_at + _PROBE_FOLLOWS_WITHIN
        if memo.shown and just_acted and notebook.record.move is None:
            # The last assessment stands until the next probe, so that the status does not flicker through Unknown.
            assessment = memo.shown.without_restarts
        memo.shown = assessment
        if now < memo.failed_at + _WITHHELD_AFTER_ERROR:
            assessment = replace(assessment.without_restarts, detail=_ERROR, lends_later=False)
        saved = notebook.record.step == "Saved" and activity is not None and check_result is not None
        scheduler_refused = notebook.pod is not None and notebook.pod.uid == memo.scheduler_refused
        # Each step of a move outdates the check, but the planner must go on seeing the same next pod meanwhile.
        latest_result = memo.check_result if notebook.record.step in ("Saving", "Saved") else check_result
        return NotebookView(
            notebook,
            activity,
            user_requests,
            assessment,
            saved=saved,
            guaranteed=within_guarantee,
            scheduler_refused=scheduler_refused,
            next_pod=latest_result.next_pod if latest_result else None,
        )

    def _check_result(
        self, notebook: Notebook, assessment: Assessment, now: datetime
    ) -> restart_checks.CheckResult | None:
        """Returns the last restart check if it still applies, and queues a new one if one is due."""
        if not (assessment.may_restart or assessment.lends_at):
            return None
        inputs = restart_checks.inputs_of(notebook, self._cache), self._preflight.outages[notebook.namespace]
        latest = self._memos[notebook.key].check_result
        check_result = latest if latest and latest.inputs == inputs else None
        if restart_checks.check_due(notebook, assessment, check_result, now):
            self._checks.append((notebook, inputs))
        return check_result

    async def _check(self, notebook: Notebook, inputs: object, memo: _NotebookMemo) -> None:
        memo.check_result = await restart_checks.check(self._preflight, notebook, inputs)

    def _act(self, view: NotebookView, resize: Answer, now: datetime) -> None:
        """Starts the loan's next action, or else a probe if one is due.

        Both run under the same task key and so never overlap. A probe could otherwise mistake Sublet's own work in the
        notebook for the user's.
        """
        notebook, memo = view.notebook, self._memos[view.notebook.key]
        if notebook.pod and gated(notebook.pod) and self._awaits_handover(notebook.key, notebook.pod):
            return
        if action := next_action(self._deps, self._preflight, view, resize, now):
            # If these are unchanged since the last action, this is a retry, and it waits a moment.
            state = notebook.record, notebook.pods
            due = state != memo.acted_on or now > memo.acted_at + _BETWEEN_RETRIES
            if due and self._tasks.start(notebook.key, partial(self._run_action, action, memo)):
                memo.acted_on = state
            return
        if save_check.is_due(view, now):
            self._tasks.start(notebook.key, partial(self._check_save, notebook, memo))
            return
        due = view.activity is None or now > view.activity.time + interval(notebook)
        if due and notebook.record.step in ("Kept", "Saved", "Lent", "Stopped") and not notebook.replicas:
            routine = view.activity is not None and notebook.record.move is None
            self._tasks.start(notebook.key, partial(self._probe, view, memo), wake=not routine)

    def _awaits_handover(self, owner: str, pod: Pod) -> bool:
        """Whether the pod's own hold is still in its way, so that kube-scheduler would refuse it."""
        return any(hold.owner == owner and holds.obstructs(hold, pod) for hold in self._holds)

    async def _run_action(self, action: Work, memo: _NotebookMemo) -> None:
        try:
            with memo.noting_errors():
                await action()
        finally:
            memo.current, memo.acted_at = False, clock.now()

    async def _probe(self, view: NotebookView, memo: _NotebookMemo) -> None:
        async with self._unproven_probes if memo.activity is None or memo.activity.error else self._probes:
            memo.activity = await probes.gather(self._deps, view.notebook, memo.activity, status_for(view))
            memo.current = True

    async def _check_save(self, notebook: Notebook, memo: _NotebookMemo) -> None:
        assert memo.activity
        try:
            memo.activity = await save_check.run(self._deps, notebook, memo.activity)
        finally:
            memo.current, memo.acted_at = False, clock.now()

    def _notify(self, view: NotebookView, now: datetime) -> None:
        notification, pod = notification_for(view, now), view.notebook.pod
        notified = self._memos[view.notebook.key].notified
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
        """Lifts Sublet's scheduling gate from every pod that neither the planner nor a restart needs to hold back."""
        held = {
            notebook.pod.uid
            for notebook in (view.notebook for view in self.views)
            # A notebook that the planner has not been told about might exceed a cap, or take GPUs that are promised.
            if notebook.pod and (notebook.record.step in ("Restarting", "Stopped") or notebook.key not in self._planned)
        }
        for pod in self._cache.gated_pods:
            allowed = pod.uid not in self._asked or plan.for_gate(pod.uid) is None
            free = allowed and pod.uid not in held and not (pod.terminating or self._awaits_handover(pod.uid, pod))
            node = plan.nominated_nodes.get(pod.uid)
            if free and self._tasks.start(f"gate of pod {pod.namespace}/{pod.name}", partial(self._ungate, pod, node)):
                self._ungating[pod.uid] = node

    async def _ungate(self, pod: Pod, nominated_node: str | None) -> None:
        try:
            await lift_gate(self._deps.writer, pod, nominated_node)
        finally:
            self._ungating.pop(pod.uid, None)
