"""Which queued jobs are due a dry run. Those that wait together, and differ only in their commands, share one."""

from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from sublet import clock
from sublet.api import GpuTrainingJob, names
from sublet.cluster.backlog import Backlog
from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError
from sublet.cluster.tasks import Tasks
from sublet.cluster.writer import Writer
from sublet.jobs import actions, naming
from sublet.jobs.cases import Notes
from sublet.jobs.pods import Images
from sublet.jobs.template import InvalidJob
from sublet.jobs.vetting import Vetted, vet

_AGAIN = timedelta(seconds=10)


class DryRuns:
    def __init__(self, cache: Cache, writer: Writer, tasks: Tasks, images: Images) -> None:
        self._cache, self._writer, self._images = cache, writer, images
        self._backlog = Backlog(tasks)
        self._followers: dict[str, list[Notes]] = {}

    def offer(self, notes: Notes, borrowing: bool, rank: int, now: datetime) -> None:
        """A job has one of its own before anybody is disturbed for it, and after any attempt or refusal."""
        job, followers = notes.job, list[Notes]()
        refused = notes.worker is not None and notes.worker.refusal and now > notes.worker.time + _AGAIN
        if notes.vetted and not refused and not (borrowing and now > notes.cleared_at + _AGAIN):
            return
        if not (notes.vetted or notes.vetted_alone or borrowing or job.status.attempt):
            notes.sweep = notes.sweep or _sweep_of(job)
            if notes.sweep in self._followers:
                self._followers[notes.sweep].append(notes)
                return
            self._followers[notes.sweep] = followers
        self._backlog.offer(rank, f"dry run of {job.uid}", partial(self._run, notes, borrowing, followers))

    def start_some(self) -> None:
        self._backlog.start_some()
        self._followers = {}

    async def _run(self, notes: Notes, borrowing: bool, followers: list[Notes]) -> None:
        try:
            worker = notes.worker = await self._vet(notes, borrowing)
            notes.vetted = True
        except InvalidJob as error:
            worker, notes.invalid = None, str(error)
        notes.settled = None
        for other in followers:
            if worker is None or worker.refusal:
                other.vetted_alone = True
            elif not other.vetted:
                other.worker, other.vetted, other.settled = _for(other.job, worker), True, None

    async def _vet(self, notes: Notes, borrowing: bool) -> Vetted:
        job, now = notes.job, clock.now()
        worker = await vet(self._writer.client, self._cache, job, self._images, now)
        if borrowing and not worker.refusal:
            try:
                await actions.create_companions(self._writer, job)
                notes.cleared_at = now
            except ApiError as error:
                return replace(worker, refusal=str(error))
        return worker


def _sweep_of(job: GpuTrainingJob) -> str:
    rest = job.spec.model_dump_json(exclude={"command", "args"})
    return naming.digest(job.namespace, rest, bool(job.spec.command), length=32)


def _for(job: GpuTrainingJob, worker: Vetted) -> Vetted:
    metadata = worker.pod.metadata
    labels = {**metadata.labels, names.JOB_LABEL: job.name}
    return replace(worker, pod=worker.pod.but(metadata=metadata.but(labels=labels)))
