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
from sublet.notebooks.activity.model import Evidence, interval, usable
from sublet.notebooks.admission.gates import lift_gate
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.discovery import find_notebooks, quotas_by_namespace
from sublet.notebooks.eligibility import restart_checks
from sublet.notebooks.eligibility.assess import judge
from sublet.notebooks.eligibility.assessment import Assessment
from sublet.notebooks.eligibility.user_requests import user_requests_of
from sublet.notebooks.guarantees import guaranteed
from sublet.notebooks.loan.preflight import Preflight
from sublet.notebooks.loan.steps import next_step
from sublet.notebooks.model import Notebook
from sublet.notebooks.snapshot import Offer, Terms, cap_of
from sublet.notebooks.status.notifications import notice_for, status_for
from sublet.notebooks.status.writer import Reporter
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

    evidence: Evidence | None = None
    current: bool = False
    """No step of a loan has been taken since the evidence was gathered."""
    shown: Assessment | None = None
    offered_since: datetime | None = None
    seated_since: datetime | None = None
    hopeless: str = ""
    """The uid of a pod that was not bound although its room was free."""
    refused: tuple[str, datetime] | None = None
    """The uid of a pod that kube-scheduler refuses, and when the operator first saw that."""
    verdict: restart_checks.Verdict | None = None
    stepped_at: datetime = EPOCH
    stepped_on: object = None
    told: dict[str, tuple[object, datetime]] = field(default_factory=dict)


class NotebookController:
    def __init__(self, cache: Cache, context: Dependencies, tasks: WorkQueue) -> None:
        self._cache, self._context, self._tasks = cache, context, tasks
        self._reporter = Reporter(cache, context.writer, tasks)
        self._preflight = Preflight(context, cache)
        self._checks: list[tuple[Notebook, object]] = []
        self._notes: dict[str, _NotebookMemo] = {}
        self._letting_in: dict[str, str | None] = {}
        self._probes = asyncio.Semaphore(_PROBES_AT_ONCE)
        self._doubtful_probes = asyncio.Semaphore(_PROBES_AT_ONCE)  # so that hung notebooks delay only each other
        self.cases: list[NotebookView] = []

    def survey(self, builder: SnapshotBuilder) -> None:
        builder.caps += filter(None, map(cap_of, self._cache.notebook_quotas))
        notebooks = find_notebooks(self._cache)
        self._notes = {notebook.key: self._notes.get(notebook.key) or _NotebookMemo() for notebook in notebooks}
        self.cases, self._checks = [], []
        within = guaranteed(notebooks, quotas_by_namespace(self._cache), builder.policy)
        for notebook in notebooks:
            try:
                self.cases.append(self._survey(notebook, builder, notebook.key in within))
            except Exception:
                log.exception("Cannot handle %s", notebook.key)

    def act(self, plan: Plan, now: datetime) -> None:
        for index, case in enumerate(self.cases):
            self.cases[index] = case = self._with_answer(case, plan, now)
            try:
                self._tell(case, now)
                self._act(case, plan.notebooks.get(case.notebook.key), now)
            except Exception:
                log.exception("Cannot handle %s", case.notebook.key)
        for notebook, basis in self._checks:
            check = partial(self._check, notebook, basis, self._notes[notebook.key])
            self._tasks.start(f"check of {notebook.key}", check)
        self._lift_gates(plan)
        self._reporter.report(self.cases, now)

    def _with_answer(self, case: NotebookView, plan: Plan, now: datetime) -> NotebookView:
        notebook, notes = case.notebook, self._notes[case.notebook.key]
        uid = notebook.pod.uid if notebook.pod else ""
        notes.seated_since = (notes.seated_since or now) if uid in plan.nominated_nodes else None
        if notes.seated_since and now > notes.seated_since + _BOUND_WITHIN:
            notes.hopeless = uid
        if not (notebook.pod and notebook.pod.unschedulable):
            notes.refused = None
        else:
            notes.refused = notes.refused if notes.refused and notes.refused[0] == uid else (uid, now)
            case = replace(case, refused_since=notes.refused[1])
        if wait := plan.pending_notebooks.get(uid) or plan.waiting.get(uid):
            detail = wait.message
        elif wait := plan.waiting.get(notebook.key):
            detail = "; ".join(filter(None, (case.assessment.detail, f"its claim waits: {wait.message}")))
        else:
            return case
        return replace(case, assessment=replace(case.assessment, detail=detail), wait=wait)

    def _survey(self, notebook: Notebook, builder: SnapshotBuilder, within_guarantee: bool) -> NotebookView:
        notes, now = self._notes[notebook.key], builder.now
        latest = usable(notes.evidence, notebook, now)
        user_requests = user_requests_of(notebook, latest, now)
        if self._context.releasing:
            user_requests = replace(user_requests, claim=True, lend=False)
        evidence = latest if notes.current else None
        assessment = judge(notebook, evidence, user_requests, now)
        verdict = self._verdict(notebook, assessment, now)
        assessment = restart_checks.restricted(notebook, assessment, user_requests, verdict)
        just_stepped = not notes.current and now < notes.stepped_at + _PROBE_FOLLOWS_WITHIN
        if notes.shown and just_stepped and notebook.record.move is None:
            assessment = replace(
                notes.shown, lends=None, may_take_back=False
            )  # so that status does not flicker through Unknown
        notes.shown = assessment
        saved = notebook.record.step == "Saved" and evidence is not None and verdict is not None
        hopeless = notebook.pod is not None and notebook.pod.uid == notes.hopeless
        # Each step of a move outdates the verdict, but the planner must go on seeing the same next pod meanwhile.
        latest_verdict = notes.verdict if notebook.record.step in ("Saving", "Saved") else verdict
        terms = Terms(
            saved, user_requests.claim, within_guarantee, hopeless, latest_verdict.next_pod if latest_verdict else None
        )
        Offer(builder, notebook, terms).make(assessment, self._letting_in)
        return NotebookView(notebook, evidence, user_requests, assessment)

    def _verdict(self, notebook: Notebook, assessment: Assessment, now: datetime) -> restart_checks.Verdict | None:
        """Whether a restart would bring it back, if that is known. A check is asked for when one is due."""
        if not (assessment.lends or assessment.may_take_back or assessment.lends_at):
            return None
        basis = restart_checks.basis_of(notebook, self._cache), self._preflight.outages[notebook.namespace]
        latest = self._notes[notebook.key].verdict
        verdict = latest if latest and latest.basis == basis else None
        if restart_checks.check_due(notebook, assessment, verdict, now):
            self._checks.append((notebook, basis))
        return verdict

    async def _check(self, notebook: Notebook, basis: object, notes: _NotebookMemo) -> None:
        notes.verdict = await restart_checks.check(self._preflight, notebook, basis)

    def _act(self, case: NotebookView, resize: Resize | None, now: datetime) -> None:
        """Probes and steps share one task, so that no probe can mistake Sublet's own work for the user's."""
        notebook, notes = case.notebook, self._notes[case.notebook.key]
        if step := next_step(self._context, self._preflight, case, self._settled(case, notes, resize, now), now):
            state = notebook.record, notebook.pods  # a step that changed nothing is being retried
            due = state != notes.stepped_on or now > notes.stepped_at + _BETWEEN_RETRIES
            if due and self._tasks.start(notebook.key, partial(self._take, step, notes)):
                notes.stepped_on = state
            return
        due = case.evidence is None or now > case.evidence.time + interval(notebook)
        if due and notebook.record.step in ("Kept", "Saved", "Lent", "Stopped") and not notebook.twins:
            routine = case.evidence is not None and notebook.record.move is None
            self._tasks.start(notebook.key, partial(self._probe, case, notes), wake=not routine)

    def _settled(self, case: NotebookView, notes: _NotebookMemo, resize: Resize | None, now: datetime) -> Resize | None:
        """Lent GPUs go back only after staying free for a while, so that back-to-back jobs cost no restarts."""
        notebook = case.notebook
        held = notebook.gpus(notebook.pod) if notebook.pod else 0
        returning = (
            resize and case.assessment.may_take_back and resize.requirements.requests.get(notebook.resource, 0) > held
        )
        if not returning or notebook.record.step not in ("Lent", "Stopped"):
            notes.offered_since = None
            return resize
        notes.offered_since = notes.offered_since or now
        waited = now >= notes.offered_since + min(notebook.idle_after, _MAX_SETTLING)
        return resize if waited or case.user_requests.claim else None

    async def _take(self, step: Work, notes: _NotebookMemo) -> None:
        try:
            await step()
        finally:
            notes.current, notes.stepped_at = False, clock.now()

    async def _probe(self, case: NotebookView, notes: _NotebookMemo) -> None:
        async with self._doubtful_probes if notes.evidence is None or notes.evidence.error else self._probes:
            notes.evidence = await probes.gather(self._context, case.notebook, notes.evidence, status_for(case))
            notes.current = True

    def _tell(self, case: NotebookView, now: datetime) -> None:
        notice, told, pod = notice_for(case, now), self._notes[case.notebook.key].told, case.notebook.pod
        if notice is None or pod is None:
            return
        occasion, when = told.get(notice.news.reason, (None, EPOCH))
        if occasion == notice.occasion or now < when + notice.pause:
            return
        if self._tasks.start(f"notice to {case.notebook.key}", partial(self._send, pod, notice.news)):
            told[notice.news.reason] = notice.occasion, now

    async def _send(self, pod: Pod, news: NewEvent) -> None:
        await self._context.writer.record(pod.namespace, pod.reference(), news)
        if self._context.chat:
            await self._context.chat(news.message)

    def _lift_gates(self, plan: Plan) -> None:
        """A pod stays gated only while the planner or a restart needs it to."""
        moving = (case.notebook for case in self.cases if case.notebook.record.step in ("Restarting", "Stopped"))
        held = {notebook.pod.uid for notebook in moving if notebook.pod}
        for pod in self._cache.gated_pods:
            free = pod.uid not in held and not plan.pending_notebooks.get(pod.uid) and not pod.terminating
            seat = plan.nominated_nodes.get(pod.uid)
            if free and self._tasks.start(f"gate of pod {pod.namespace}/{pod.name}", partial(self._let_in, pod, seat)):
                self._letting_in[pod.uid] = seat

    async def _let_in(self, pod: Pod, seat: str | None) -> None:
        try:
            await lift_gate(self._context.writer, pod, seat)
        finally:
            self._letting_in.pop(pod.uid, None)
