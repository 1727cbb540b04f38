"""Writes each quota's status, and counts the idle GPU time that could not be lent."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from functools import partial

from sublet.cluster.cache import Cache
from sublet.cluster.workqueue import WorkQueue
from sublet.cluster.writer import Writer
from sublet.notebooks.status import metrics
from sublet.notebooks.status.quota import summarize
from sublet.notebooks.view import NotebookView


class QuotaStatusWriter:
    def __init__(self, cache: Cache, writer: Writer, tasks: WorkQueue) -> None:
        self._cache, self._writer, self._tasks = cache, writer, tasks
        self._hours: dict[str, dict[str, float]] = {}
        self._counted_to: datetime | None = None

    def report(self, views: Iterable[NotebookView], now: datetime) -> None:
        quotas = list(self._cache.notebook_quotas)
        self._hours = {
            quota.uid: self._hours.get(quota.uid)
            or {metrics.known_cause(b.reason): b.gpu_hours for b in quota.status.blocked}
            for quota in quotas
        }
        hours = max(0.0, (now - (self._counted_to or now)).total_seconds()) / 3600
        self._counted_to = now
        by_namespace = defaultdict(list)
        for view in views:
            by_namespace[view.notebook.namespace].append(view)
            self._count(view, hours)
        for quota in quotas:
            status = summarize(quota, by_namespace[quota.namespace], self._hours[quota.uid])
            metrics.LENT.inc(hours * status.gpus.lent)
            if status != quota.status:
                self._tasks.start(
                    f"quota {quota.namespace}/{quota.name}", partial(self._writer.set_status, quota, status)
                )

    def _count(self, view: NotebookView, hours: float) -> None:
        notebook = view.notebook
        if view.assessment.blocked and notebook.quota and notebook.pod:
            reason = metrics.known_cause(view.assessment.blocked)
            gpu_hours = hours * max(0, notebook.gpus(notebook.pod) - notebook.policy.min_gpus_per_notebook)
            totals = self._hours[notebook.quota.uid]
            totals[reason] = totals.get(reason, 0) + gpu_hours
            metrics.BLOCKED.labels(reason, metrics.CURES[reason]).inc(gpu_hours)
