"""Gives each job a checkpoint folder of its own, and keeps two gangs from writing one folder at once."""

import json
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass

from sublet.api import GpuTrainingJob, names
from sublet.api.base import Json
from sublet.api.job import Checkpoint
from sublet.api.reasons import Reason
from sublet.cluster.cache import Cache
from sublet.cluster.pod import Pod
from sublet.jobs.builder import object_names
from sublet.planner.model import Wait

ROOT = "."
_CANNOT_START = frozenset(
    {Reason.DOES_NOT_FIT, Reason.UNKNOWN_PRIORITY_CLASS, Reason.PRIORITY_NOT_ALLOWED, Reason.DEVICE_CLASS_UNUSABLE}
)

_Folder = tuple[str, str, str]
"""A namespace, a claim, and a path in that claim."""


def folder_of(job: GpuTrainingJob, code: str | None, restored: Iterable[Pod] = ()) -> Checkpoint | None:
    """Chooses the job's checkpoint folder.

    `code` is the digest of the job's archive. Until that is known, a job with `spec.code` has no default folder.
    `restored` are the job's workers that were restored from a backup.
    """
    wanted = job.spec.checkpoint
    if wanted is None or job.status.checkpoint:
        return job.status.checkpoint
    if wanted.sub_path:
        return wanted.replace(sub_path=posixpath.normpath(wanted.sub_path))
    if job.status.attempt:  # A job that has run with no folder in its status wrote to the root.
        return wanted.replace(sub_path=ROOT)
    for claim, folder in filter(None, (pod.checkpoint_folder for pod in restored)):
        if (claim, folder) == (wanted.claim_name, ROOT):
            return wanted.replace(sub_path=ROOT)
    if job.spec.code and code is None:
        return None
    return wanted.replace(sub_path=f"{job.name}-{_digest_of_work(job, code)}")


def _digest_of_work(job: GpuTrainingJob, code: str | None) -> str:
    """Hashes only what determines the job's result, so that a job that is resubmitted with more memory resumes."""
    spec = job.spec
    containers = (spec.template or {}).get("spec", {}).get("containers") or ()
    trainer: Json = next((each for each in containers if each["name"] == names.TRAINER_CONTAINER), {})
    in_template = trainer["env"] if isinstance(trainer.get("env"), list) else ()
    variables = [json.dumps(each, sort_keys=True) for each in (*in_template, *(spec.env or ()))]
    entrypoint = None if spec.workload else spec.image or trainer.get("image")
    work = {
        "workload": spec.workload,
        "command": spec.command or trainer.get("command") or entrypoint,
        "args": (trainer.get("args") if spec.args is None else spec.args) or None,
        "env": sorted(variables),
        "envFrom": trainer.get("envFrom") or None,
        "code": code,
    }
    return object_names.digest(json.dumps(work, sort_keys=True), length=10)


@dataclass(frozen=True, slots=True)
class FolderRequest:
    """A queued job's request for its folder. It is made again in every cycle, so it holds only what the lock reads."""

    folder: _Folder
    uid: str
    name: str
    could_start: bool

    @classmethod
    def of(cls, job: GpuTrainingJob) -> "FolderRequest | None":
        folder = _folder(job)
        return cls(folder, job.uid, job.name, job.status.reason not in _CANNOT_START) if folder else None


class FolderLocks:
    """Gives a folder to one job at a time, from when the job is planned until its last pod has ended."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._queued: dict[_Folder, FolderRequest] = {}
        self._launching: dict[_Folder, GpuTrainingJob] = {}

    def next_cycle(self) -> None:
        self._queued.clear()

    def wait_for(self, job: FolderRequest | None) -> Wait | None:
        """Returns None if the queued job may use its folder, which it then has locked for the rest of this cycle.

        A job that cannot start anyway does not take the lock.
        """
        if job is None:
            return None
        for pod in self._cache.pods_writing(*(folder := job.folder)):
            if pod.job_uid != job.uid:
                name = pod.metadata.labels[names.JOB_LABEL]
                who = "an earlier job of this name" if name == job.name else f"job {name}"
                return Wait(
                    Reason.WAITING_FOR_CHECKPOINT, f"the workers of {who} have yet to stop writing {_title(folder)}"
                )
        first = self._launching.get(folder) or self._queued.get(folder)
        if first and first.uid != job.uid:
            return Wait(
                Reason.WAITING_FOR_CHECKPOINT, f"job {first.name} comes first, and also writes {_title(folder)}"
            )
        if job.could_start:
            self._queued[folder] = job
        return None

    def begin_launch(self, job: GpuTrainingJob) -> bool:
        """Locks the folder until the job's pods are in the cache. Returns False if another job has just locked it."""
        folder = _folder(job)
        return folder is None or self._launching.setdefault(folder, job).uid == job.uid

    def end_launch(self, job: GpuTrainingJob) -> None:
        if folder := _folder(job):
            self._launching.pop(folder, None)


def _folder(job: GpuTrainingJob) -> _Folder | None:
    recorded = job.status.checkpoint
    return (job.metadata.namespace, recorded.claim_name, recorded.sub_path or ROOT) if recorded else None


def _title(folder: _Folder) -> str:
    _, claim, path = folder
    return f"the folder {path} of the claim {claim}"
