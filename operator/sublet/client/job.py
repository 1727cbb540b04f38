"""A handle on a training job."""

import io
import json
import posixpath
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from subprocess import CompletedProcess
from typing import IO, TYPE_CHECKING, Unpack

from sublet.api import GpuTrainingJob, names
from sublet.api.base import Json
from sublet.api.job import JobStatus
from sublet.client import _current_notebook
from sublet.client._kube.http import is_transient, path_of
from sublet.client._submit.manifest import File, Options
from sublet.client._submit.rerun import rerun_request
from sublet.client.errors import BadInput, JobFailed, NotFound, SubletError, WaitTimeout
from sublet.client.files import FileInfo, Place, list_files
from sublet.client.log_line import LogLine
from sublet.client.logs import Logs
from sublet.client.workers import PortForward, Workers, relay
from sublet.launcher import delivery
from sublet.launcher.keeping.keeper import SYNC_REQUEST
from sublet.text import count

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

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.manifest["metadata"].get("labels", {}))

    @property
    def parameters(self) -> dict[str, str]:
        """For a job of a sweep, its value of each parameter."""
        with suppress(KeyError, ValueError, TypeError):
            return dict(json.loads(self.manifest["metadata"]["annotations"][names.PARAMETERS_ANNOTATION]))
        return {}

    @property
    def ended(self) -> bool:
        """Whether the job had succeeded or failed when it was last read."""
        return self.manifest.get("status", {}).get("phase") in ("Succeeded", "Failed")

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
        attempt: int | None = None,
        on_change: OnChange | None = None,
    ) -> Iterator[LogLine]:
        """Returns the output of all ranks, in every attempt or in one.

        With `follow`, it waits like `wait`, and continues through restarts until the job ends.
        """
        job = self.read()
        if worker is not None and not 0 <= worker < job.spec.workers:
            raise BadInput(f"worker: job {self.name} has the workers 0 to {job.spec.workers - 1}")
        if attempt is not None and not 1 <= attempt <= job.status.attempt:
            raise BadInput(f"attempt: job {self.name} has had {count(job.status.attempt, 'attempt')}, counted from 1")
        logs = Logs(self._client, job, worker, tail, attempt)
        is_live = follow and not job.finished and attempt in (None, job.status.attempt)
        return logs.follow(_StatusPoller(self, on_change).ended) if is_live else logs.so_far()

    def last_line(self, *, worker: int | None = None) -> LogLine | None:
        """Returns the last line that the latest gang has printed, as long as its pods exist."""
        job = GpuTrainingJob.model_validate(self.manifest)
        return Logs(self._client, job, worker, 1, job.status.attempt).last() if job.status.attempt else None

    def suspend(self) -> None:
        """Stops the job's workers, and takes the job out of the queue."""
        self._set_suspended(True)

    def resume(self) -> None:
        self._set_suspended(False)

    def cancel(self) -> None:
        """Stops the job for good, unless it has ended. It keeps its record, logs and files."""
        if not self.read().finished:
            self.manifest = self._client.api.merge(
                self._path, {"metadata": {"uid": self._uid}, "spec": {"cancel": True}}
            )

    def delete(self) -> None:
        """Deletes the job, with its pods, code, logs and files. Its checkpoints stay."""
        self.read()
        self._client.delete([self])

    def rerun(self, code: File | None = None, *, resume: bool = False, **options: Unpack[Options]) -> "Job":
        """Submits the same code and settings again, with changes. `code` is a script or folder to ship in its place.

        The new job starts afresh, or with `resume` from this job's checkpoints.
        """
        self.read()
        client = self._client.in_namespace(self.namespace)
        return client.create(rerun_request(client, self.manifest, code, resume, options))[0]

    def ls(self, path: str = "", *, recursive: bool = False) -> list[FileInfo]:
        """Lists the files that the job has written. `Client.copy` fetches them."""
        return list_files(self._client, self._place(path), recursive=recursive)

    def exec(
        self,
        command: Sequence[str],
        *,
        worker: int = 0,
        stdin: IO[bytes] | None = None,
        stdout: IO[bytes] | None = None,
        stderr: IO[bytes] | None = None,
        tty: bool = False,
    ) -> CompletedProcess[bytes]:
        """Runs a command in a worker, like `subprocess.run`. Output that is not sent to a stream is returned."""
        if isinstance(command, str) or not command:
            raise BadInput("command: must be a list of words")
        output, errors = io.BytesIO(), io.BytesIO()
        with self._workers().start(worker, command, stdin=stdin is not None, tty=tty) as process:
            code = relay(process, stdin, stdout or output, stderr or errors, tty=tty)
        return CompletedProcess(list(command), code, output.getvalue(), errors.getvalue())

    def stacks(self, *, worker: int | None = None) -> dict[int, str]:
        """Returns the Python stacks of every rank and thread, by worker. The training goes on."""
        workers = self._workers()
        chosen = list(workers.running) or [0] if worker is None else [worker]
        workers.pod(chosen[0])
        return dict(zip(chosen, workers.run_in_each(chosen, delivery.tool("--stacks")), strict=True))

    def port_forward(self, port: int, *, local_port: int = 0, worker: int = 0) -> PortForward:
        """Makes a worker's port reachable on loopback, also after a restart. Use the result in a `with` block."""
        if not (0 < port < 65536 and 0 <= local_port < 65536):
            raise BadInput("port: must be from 1 to 65535")
        self._workers().pod(worker)
        return PortForward(lambda: self._workers().connect(worker, port), local_port)

    def _workers(self) -> Workers:
        return Workers(self._client.api, self.read())

    def _place(self, name: str) -> Place:
        """Returns where one of the job's files is kept, after running workers have brought their files up to date."""
        if not (output := (job := self.read()).spec.output):
            raise SubletError(f"job {self.name} keeps no files, because it has no spec.output")
        if not job.finished and (workers := self._workers()).running:
            wait = f"touch {SYNC_REQUEST}; for _ in $(seq 600); do [ -e {SYNC_REQUEST} ] || exit; sleep 0.1; done"
            workers.run_in_each(list(workers.running), ["/bin/sh", "-c", wait])
        inside = f"{name}/".removeprefix("/workspace/").lstrip("/")
        return Place(self.namespace, output.claim_name, posixpath.normpath(f"{job.output_folder}/{inside}"))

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
