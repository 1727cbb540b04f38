"""Gives each job a checkpoint folder of its own, and keeps two gangs from writing one folder at once."""

import json
import posixpath
from collections.abc import Iterable

from sublet.api import GpuTrainingJob, names
from sublet.api.base import Json
from sublet.api.job import Checkpoint
from sublet.cluster.cache import Cache
from sublet.cluster.pod import Pod
from sublet.jobs.builder import object_names
from sublet.planner.model import Wait

ROOT = "."


def folder_of(job: GpuTrainingJob, code: str | None, restored: Iterable[Pod] = ()) -> Checkpoint | None:
    """Chooses the job's checkpoint folder.

    `code` is the digest of the job's archive. Until that is known, a job with `spec.code` has no default folder.
    `restored` are the job's workers that were restored from a backup.
    """
    wanted = job.spec.checkpoint
    if wanted is None or job.status.checkpoint:
        return job.status.checkpoint
    if wanted.sub_path:
        return wanted.but(sub_path=posixpath.normpath(wanted.sub_path))
    if job.status.attempt:  # A job that has run with no folder in its status wrote to the root.
        return wanted.but(sub_path=ROOT)
    for claim, folder in filter(None, (pod.checkpoint_folder for pod in restored)):
        if (claim, folder) == (wanted.claim_name, ROOT):
            return wanted.but(sub_path=ROOT)
    if job.spec.code and code is None:
        return None
    return wanted.but(sub_path=f"{job.name}-{_digest_of_work(job, code)}")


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


class FolderLocks:
    """Gives a folder to one job at a time, from when the job is planned until its last pod has ended."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._queued: dict[tuple[str, Checkpoint], GpuTrainingJob] = {}
        self._launching: dict[tuple[str, Checkpoint], GpuTrainingJob] = {}

    def next_cycle(self) -> None:
        self._queued.clear()

    def wait_for(self, job: GpuTrainingJob, folder: Checkpoint, *, can_start: bool) -> Wait | None:
        """Returns None if the job may use the folder. A job that cannot start anyway does not take the lock."""
        key, where = (job.namespace, folder), f"the folder {folder.sub_path} of the claim {folder.claim_name}"
        for pod in self._cache.pods_writing(job.namespace, folder.claim_name, folder.sub_path or ROOT):
            if pod.job_uid != job.uid:
                name = pod.metadata.labels[names.JOB_LABEL]
                who = "an earlier job of this name" if name == job.name else f"job {name}"
                return Wait("WaitingForCheckpoint", f"the workers of {who} have yet to stop writing {where}")
        first = self._launching.get(key) or self._queued.get(key)
        if first and first.uid != job.uid:
            return Wait("WaitingForCheckpoint", f"job {first.name} comes first, and also writes {where}")
        if can_start:
            self._queued[key] = job
        return None

    def begin_launch(self, job: GpuTrainingJob, folder: Checkpoint) -> bool:
        """Locks the folder until the job's pods are in the cache. Returns False if another job has just locked it."""
        return self._launching.setdefault((job.namespace, folder), job).uid == job.uid

    def end_launch(self, job: GpuTrainingJob, folder: Checkpoint) -> None:
        self._launching.pop((job.namespace, folder), None)
