"""Reads and merges the logs of all of a job's workers."""

import heapq
import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from sublet.api import GpuTrainingJob, names
from sublet.api.base import EPOCH, Json
from sublet.client._kept_logs import KeptLogs
from sublet.client._kube.http import Params, Stream, is_transient, path
from sublet.client._kube.informer import Informer
from sublet.client.errors import ApiError, SubletError
from sublet.client.log_line import LogLine, parse, without_past_states
from sublet.launcher.keeping.keeper import FIRST_LINE
from sublet.text import strip_controls

if TYPE_CHECKING:
    from sublet.client.client import Client

# A kubelet can go on following a file that it has rotated away, so a reader that hears nothing connects again. The
# pause doubles while the worker stays silent.
_FIRST_SILENCE_SECONDS, _LONGEST_SILENCE_SECONDS = 5, 300
_POLL_SECONDS = 1.0
_DRAIN_SECONDS = 60
_BUFFERED_LINES = 10_000


@dataclass(frozen=True, order=True)
class _Container:
    """A container of a worker pod that has started, and so has a log."""

    attempt: int
    worker: int
    is_trainer: bool
    pod: str

    @property
    def name(self) -> str:
        return names.TRAINER_CONTAINER if self.is_trainer else names.SETUP_CONTAINER


class Logs:
    """The kubelets serve the logs that they still have whole. The rest comes from the job's output folder."""

    def __init__(
        self, client: "Client", job: GpuTrainingJob, worker: int | None, tail: int | None, attempt: int | None = None
    ) -> None:
        self._api, self._job, self._worker, self._tail = client.api, job, worker, tail
        self._attempts = [attempt] if attempt else range(1, job.status.attempt + 1)
        self._pods = path("v1", "pods", job.namespace)
        labels = {names.JOB_LABEL: job.name, names.WORKER_LABEL: worker, names.ATTEMPT_LABEL: attempt}
        self._selection = {
            "labelSelector": ",".join(f"{key}={value}" for key, value in labels.items() if value is not None)
        }
        self._started_before = self._list_containers()
        self._kept = KeptLogs(client, job) if job.spec.output else None

    def so_far(self) -> Iterator[LogLine]:
        """Returns the lines that have been written so far, in order of time."""
        lines = self._history(with_kubelets=True)
        return lines if self._tail is None else iter(deque(lines, self._tail))

    def last(self) -> LogLine | None:
        """Returns the latest line that a kubelet has."""
        lines = (line for each in self._started_before for line in self._read(each) if line.time != EPOCH)
        return max(lines, key=lambda line: line.time, default=None)

    def _history(self, *, with_kubelets: bool) -> Iterator[LogLine]:
        with self._kept.helper if self._kept else nullcontext():
            for attempt in sorted({*self._attempts, *(each.attempt for each in self._started_before)}):
                containers = sorted(each for each in self._started_before if each.attempt == attempt)
                yield from self._read_kept(attempt, containers)
                if with_kubelets:
                    yield from heapq.merge(*map(self._read, containers), key=lambda line: line.time)

    def _read_kept(self, attempt: int, containers: list[_Container]) -> Iterator[LogLine]:
        """Reads the attempt from the folder if any of it is missing, so that its workers' lines stay in order."""
        job, trainers = self._job, {each.worker: each for each in containers if each.is_trainer}
        size = job.gang_size if attempt == job.status.attempt else job.spec.workers
        workers = list(range(size)) if self._worker is None else [self._worker]
        is_current = job.admitted and attempt >= job.status.attempt
        if self._kept and not all(
            self._is_whole(trainers[each]) if each in trainers else is_current for each in workers
        ):
            try:
                yield from self._kept.read(attempt, workers, self._tail)
            except SubletError as error:
                yield LogLine(
                    EPOCH, attempt, workers[0], None, strip_controls(f"(the kept log cannot be read: {error})")
                )

    def _is_whole(self, container: _Container) -> bool:
        params: Params = {"container": container.name, "limitBytes": 100}
        with suppress(ApiError):
            start = b"".join(self._api.stream(f"{self._pods}/{container.pod}/log", params, _DRAIN_SECONDS))
            return start.startswith(f"sublet: {FIRST_LINE}".encode()) or (
                not start and self._job.status.phase == "Starting"
            )
        return False

    def follow(self, ended: Callable[[], bool]) -> Iterator[LogLine]:
        """Yields lines as they arrive, across restarts. `ended` is called once a second, and may raise."""
        yield from self._history(with_kubelets=False)
        lines: queue.Queue[LogLine | SubletError | None] = queue.Queue(_BUFFERED_LINES)
        readers: dict[_Container, _Reader] = {}

        def read_all(containers: set[_Container]) -> None:
            for container in sorted(containers - readers.keys()):
                readers[container] = _Reader(self, container, lines, has_backlog=container in self._started_before)

        def wake() -> None:
            with suppress(queue.Full):
                lines.put_nowait(None)

        informer = Informer(self._api, self._pods, self._started_containers, wake, self._selection)
        polled_at, ended_at = -_POLL_SECONDS, None
        try:
            while True:
                if informer.error and not is_transient(informer.error):
                    raise informer.error
                if ended_at is None and time.monotonic() >= polled_at + _POLL_SECONDS:
                    polled_at = time.monotonic()
                    if ended():  # List the pods directly, because the watch may be behind.
                        ended_at = polled_at
                        read_all(self._list_containers())
                    # `wake` does nothing while the queue is full, so look for new containers here too.
                    read_all({each for containers in informer.items() for each in containers})
                try:
                    item = lines.get(timeout=_POLL_SECONDS if ended_at is None else 0.05)
                except queue.Empty:
                    item = None
                if isinstance(item, SubletError):
                    raise item
                if item is not None:
                    ended_at = ended_at and time.monotonic()
                    yield item
                    continue
                read_all({each for containers in informer.items() for each in containers})
                drained = all(reader.done for reader in readers.values()) and lines.empty()
                if ended_at and (drained or time.monotonic() > ended_at + _DRAIN_SECONDS):
                    return
        finally:
            informer.stop()
            for reader in readers.values():
                reader.stop()

    def _list_containers(self) -> set[_Container]:
        return {each for pod in self._api.items(self._pods, self._selection) for each in self._started_containers(pod)}

    def _started_containers(self, pod: Json) -> tuple[_Container, ...]:
        metadata, status = pod["metadata"], pod.get("status", {})
        attempt, worker = (metadata["labels"].get(label, "") for label in (names.ATTEMPT_LABEL, names.WORKER_LABEL))
        owners = [owner["uid"] for owner in metadata.get("ownerReferences", ())]
        if self._job.uid not in owners or not (attempt.isdecimal() and worker.isdecimal()):
            return ()
        return tuple(
            _Container(int(attempt), int(worker), each["name"] == names.TRAINER_CONTAINER, metadata["name"])
            for each in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
            if each["name"] in (names.TRAINER_CONTAINER, names.SETUP_CONTAINER) and each.get("containerID")
        )

    def open(
        self,
        container: _Container,
        *,
        follow: bool,
        since: datetime | None = None,
        silence: float = _LONGEST_SILENCE_SECONDS,
    ) -> Stream:
        params: Params = {"container": container.name, "timestamps": "true", "follow": str(follow).lower()}
        if since:
            params = {**params, "sinceTime": f"{since:%Y-%m-%dT%H:%M:%SZ}"}
        elif self._tail is not None and container in self._started_before:
            params = {**params, "tailLines": self._tail}
        return self._api.stream(f"{self._pods}/{container.pod}/log", params, silence)

    def running(self, container: _Container) -> bool:
        status = self._api.get(f"{self._pods}/{container.pod}").get("status", {})
        states = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
        return any(each["name"] == container.name and "running" in each["state"] for each in states)

    def parse(self, container: _Container, raw: bytes) -> LogLine | None:
        return parse(self._job, container.attempt, container.worker, raw, is_trainer=container.is_trainer)

    def is_new(self, container: _Container, line: LogLine) -> bool:
        """Whether a line has not already come from the folder, and is worth showing."""
        is_repeat = container.is_trainer and self._kept and self._kept.repeats(line)
        return not is_repeat and line.text != f"sublet: {FIRST_LINE}"

    def _read(self, container: _Container) -> Iterator[LogLine]:
        try:
            lines = filter(None, (self.parse(container, raw) for raw in self.open(container, follow=False)))
            yield from (line for line in without_past_states(lines) if self.is_new(container, line))
        except ApiError as error:
            if error.status == 403:
                raise
            if error.status != 404:  # One dead node must not hide the other workers' output.
                yield LogLine(
                    EPOCH, container.attempt, container.worker, None, strip_controls(f"(cannot be read: {error})")
                )


class _Reader:
    """Follows one container's log in a thread. When it reconnects, it neither drops nor repeats a line.

    A backlog is read to its end first, in a request of its own. Only then is it known which state of a progress bar is
    the last, and a stuck worker never prints that state again.
    """

    def __init__(
        self,
        logs: Logs,
        container: _Container,
        lines: "queue.Queue[LogLine | SubletError | None]",
        *,
        has_backlog: bool,
    ) -> None:
        self._logs, self._container, self._lines, self._has_backlog = logs, container, lines, has_backlog
        self._stopped = threading.Event()
        self._stream: Stream | None = None
        # sinceTime has a precision of one second, so after a reconnection the lines of the last second are sent again.
        # The reader counts the lines of that second in order to skip them.
        self._second: datetime | None = None
        self._sent: Counter[bytes] = Counter()
        self._first: datetime | None = None
        self._silence = _FIRST_SILENCE_SECONDS
        self.done = False
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        if self._stream:
            self._stream.interrupt()

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                was_running = self._logs.running(self._container)
                if was_running and self._has_backlog:
                    self._copy(follow=False)
                    self._has_backlog = False
                self._copy(follow=was_running)
                if not was_running:
                    break
            except SubletError as error:
                if isinstance(error, ApiError) and error.status == 403:
                    self._put(error)
                if not is_transient(error):
                    break
            self._stopped.wait(0.5)
        self.done = True

    def _copy(self, *, follow: bool) -> None:
        lines = self._receive(follow=follow)
        for line in lines if follow else without_past_states(lines):
            if self._logs.is_new(self._container, line):
                self._put(line)

    def _receive(self, *, follow: bool) -> Iterator[LogLine]:
        """Makes one request, and yields the lines that no earlier request has returned."""
        silence, self._silence = self._silence, min(2 * self._silence, _LONGEST_SILENCE_SECONDS)
        self._stream = self._logs.open(self._container, follow=follow, since=self._second, silence=silence)
        repeats = self._sent.copy()
        cut = self._first if self._second else None  # Lines that `tail` skipped must not appear after a reconnection.
        if self._stopped.is_set():
            self._stream.interrupt()
        for raw in self._stream:
            if repeats[raw]:
                repeats[raw] -= 1
            elif (line := self._logs.parse(self._container, raw)) and not (cut and line.time < cut):
                if self._second is None or line.time.replace(microsecond=0) > self._second:
                    self._second, self._sent = line.time.replace(microsecond=0), Counter()
                self._first = self._first or line.time
                self._sent[raw] += 1
                self._silence = _FIRST_SILENCE_SECONDS
                yield line

    def _put(self, item: LogLine | SubletError) -> None:
        while not self._stopped.is_set():
            with suppress(queue.Full):
                return self._lines.put(item, timeout=0.5)
        return None
