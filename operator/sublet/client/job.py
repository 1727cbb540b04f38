"""A handle on a training job."""

import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from sublet.api import GpuTrainingJob
from sublet.api.base import Json
from sublet.api.job import JobStatus
from sublet.client import _current_notebook
from sublet.client._kube.http import is_transient, path_of
from sublet.client.errors import BadInput, JobFailed, NotFound, SubletError, WaitTimeout
from sublet.client.logs import LogLine, Logs

if TYPE_CHECKING:
    from sublet.client.client import Client

_OUTAGE_SECONDS = 300

OnChange = Callable[[JobStatus], None]


class Job:
    """A handle on one GpuTrainingJob.

    The handle holds no connection and no credential, so it can be pickled and survives its notebook's restart. Saved
    notebooks refer to this class by its module path, so do not move or rename it.
    """

    files: tuple[str, ...] = ()
    """The files that were shipped. This is set only on the handle that `Client.submit` returns."""

    def __init__(self, client: "Client", manifest: Json, *, lending: bool = False, files: tuple[str, ...] = ()) -> None:
        self._client, self._lending, self.files = client, lending, files
        self.manifest = manifest
        """The GpuTrainingJob as it was last read."""
        self.name: str = manifest["metadata"]["name"]
        self.namespace: str = manifest["metadata"]["namespace"]
        self._uid: str = manifest["metadata"]["uid"]
        self._path = path_of(GpuTrainingJob, self.namespace, self.name)

    def __repr__(self) -> str:
        return f"<Job {self.namespace}/{self.name}>"

    def read(self) -> GpuTrainingJob:
        """Fetches the job. Raises NotFound if it was deleted, even if a new job has taken its name."""
        try:
            manifest = self._client.api.get(self._path)
        except NotFound:
            manifest = None
        if manifest is None or manifest["metadata"]["uid"] != self._uid:
            raise NotFound(f"job {self.name} has been deleted", 404)
        self.manifest = manifest
        return GpuTrainingJob.model_validate(manifest)

    def status(self) -> JobStatus:
        return self.read().status

    def wait(self, timeout: float | None = None, *, on_change: OnChange | None = None) -> JobStatus:
        """Returns the job's status once it has succeeded or failed. Raises WaitTimeout or WouldNeverStart."""
        began, watch = time.monotonic(), _StatusPoller(self, on_change)
        while not watch.ended():
            waited = time.monotonic() - began
            if timeout is not None and waited >= timeout:
                stands = f"{watch.status.phase or 'Queued'}: {watch.status.message}".rstrip(": ")
                raise WaitTimeout(f"job {self.name} has not ended after {timeout:g} s. It is {stands}")
            time.sleep(min(0.2 + waited / 20, 2, 2 if timeout is None else timeout - waited))
        return watch.status

    def result(self, timeout: float | None = None) -> Json | None:
        """Waits like `wait`, and returns what the job wrote to $SUBLET_RESULT_FILE, if anything.

        Raises JobFailed if the job failed.
        """
        status = self.wait(timeout)
        if status.phase == "Failed":
            failure = status.failure if status.reason == "BackoffLimitExceeded" else None
            output = f"\n{failure.output}" if failure and failure.output not in status.message else ""
            raise JobFailed(f"job {self.name} failed: {status.message}{output}", failure.exit_code if failure else None)
        return status.result

    def logs(
        self,
        *,
        follow: bool = False,
        worker: int | None = None,
        tail: int | None = None,
        on_change: OnChange | None = None,
    ) -> Iterator[LogLine]:
        """Returns the output of all ranks.

        With `follow`, it waits like `wait`, and continues through restarts until the job ends.
        """
        job = self.read()
        if worker is not None and not 0 <= worker < job.spec.workers:
            raise BadInput(f"worker: job {self.name} has the workers 0 to {job.spec.workers - 1}")
        logs = Logs(self._client.api, job, worker, tail)
        return logs.follow(_StatusPoller(self, on_change).ended) if follow and not job.finished else logs.so_far()

    def suspend(self) -> None:
        """Stops the job's workers, and takes the job out of the queue."""
        self._set_suspended(True)

    def resume(self) -> None:
        self._set_suspended(False)

    def cancel(self) -> None:
        """Deletes the job, with its pods and their logs. The workers get their grace period."""
        self.read()
        self._client.api.delete(self._path, self._uid)

    def _set_suspended(self, value: bool) -> None:
        if (job := self.read()).finished:
            raise SubletError(f"job {self.name} has already ended ({job.status.phase})")
        self.manifest = self._client.api.merge(self._path, {"metadata": {"uid": self._uid}, "spec": {"suspend": value}})


class _StatusPoller:
    """Polls a job's status, and tolerates a short outage of the API server."""

    def __init__(self, job: Job, on_change: OnChange | None) -> None:
        self._job, self._on_change = job, on_change
        self._last_read_at: float | None = None
        self.status = JobStatus()

    def ended(self) -> bool:
        try:
            job = self._job.read()
        except SubletError as error:
            if is_transient(error) and self._last_read_at and time.monotonic() < self._last_read_at + _OUTAGE_SECONDS:
                return False
            raise
        before, self.status, self._last_read_at = self.status, job.status, time.monotonic()
        _current_notebook.refuse_to_wait_for_itself(job, lending=self._job._lending)
        if self._on_change and job.status != before:
            self._on_change(job.status)
        return job.finished
