"""A job's output, from all its workers."""

import heapq
import queue
import re
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from sublet.api import GpuTrainingJob, names
from sublet.api.base import EPOCH, Json
from sublet.client._kube.http import Api, Params, Stream, passing, path
from sublet.client._kube.informer import Mirror
from sublet.client.errors import ApiError, SubletError
from sublet.text import harmless

_RANK = re.compile(r"\[rank (\d{1,6})\] ?")
_SILENCE_SECONDS = 3600  # after which it connects again, in case the connection has died unnoticed
_POLL_SECONDS = 1.0
_DRAIN_SECONDS = 60
_BUFFERED_LINES = 10_000


@dataclass(frozen=True)
class LogLine:
    time: datetime
    attempt: int
    worker: int
    rank: int | None
    """None for what a worker prints apart from its training processes."""
    text: str
    """Without control characters. Of a progress bar, the last state."""

    @property
    def label(self) -> str:
        return f"worker {self.worker}" if self.rank is None else f"rank {self.rank}"

    def __str__(self) -> str:
        return f"[{self.label}] {self.text}"


@dataclass(frozen=True, order=True)
class _Source:
    """A container that has started."""

    attempt: int
    worker: int
    trains: bool
    pod: str

    @property
    def container(self) -> str:
        return names.TRAINER_CONTAINER if self.trains else names.SETUP_CONTAINER


class Logs:
    def __init__(self, api: Api, job: GpuTrainingJob, worker: int | None, tail: int | None) -> None:
        self._api, self._job, self._tail = api, job, tail
        self._pods = path("v1", "pods", job.namespace)
        only = "" if worker is None else f",{names.WORKER_LABEL}={worker}"
        self._selection = {"labelSelector": f"{names.JOB_LABEL}={job.name}{only}"}
        self._old = self._listed()

    def so_far(self) -> Iterator[LogLine]:
        """In order of time."""
        merged = heapq.merge(*map(self._read, sorted(self._old)), key=lambda line: (line.attempt, line.time))
        return merged if self._tail is None else iter(deque(merged, self._tail))

    def follow(self, ended: Callable[[], bool]) -> Iterator[LogLine]:
        """In order of arrival, through restarts. `ended` is asked once a second, and may raise."""
        lines: queue.Queue[LogLine | SubletError | None] = queue.Queue(_BUFFERED_LINES)
        readers: dict[_Source, _Reader] = {}

        def read_all(sources: set[_Source]) -> None:
            for source in sorted(sources - readers.keys()):
                readers[source] = _Reader(self, source, lines)

        def wake() -> None:
            with suppress(queue.Full):
                lines.put_nowait(None)

        mirror = Mirror(self._api, self._pods, self._sources, wake, self._selection)
        asked_at, ended_at = -_POLL_SECONDS, None
        try:
            while True:
                if mirror.error and not passing(mirror.error):
                    raise mirror.error
                if ended_at is None and time.monotonic() >= asked_at + _POLL_SECONDS:
                    asked_at = time.monotonic()
                    if ended():  # the mirror may be behind
                        ended_at = asked_at
                        read_all(self._listed())
                    read_all({each for sources in mirror.items() for each in sources})  # if a wake found no room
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
                read_all({each for sources in mirror.items() for each in sources})
                drained = all(reader.done for reader in readers.values()) and lines.empty()
                if ended_at and (drained or time.monotonic() > ended_at + _DRAIN_SECONDS):
                    return
        finally:
            mirror.stop()
            for reader in readers.values():
                reader.stop()

    def _listed(self) -> set[_Source]:
        return {each for pod in self._api.items(self._pods, self._selection) for each in self._sources(pod)}

    def _sources(self, pod: Json) -> tuple[_Source, ...]:
        metadata, status = pod["metadata"], pod.get("status", {})
        attempt, worker = (metadata["labels"].get(label, "") for label in (names.ATTEMPT_LABEL, names.WORKER_LABEL))
        owners = [owner["uid"] for owner in metadata.get("ownerReferences", ())]
        if self._job.uid not in owners or not (attempt.isdecimal() and worker.isdecimal()):
            return ()
        return tuple(
            _Source(int(attempt), int(worker), each["name"] == names.TRAINER_CONTAINER, metadata["name"])
            for each in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
            if each["name"] in (names.TRAINER_CONTAINER, names.SETUP_CONTAINER) and each.get("containerID")
        )

    def open(self, source: _Source, *, follow: bool, since: datetime | None = None) -> Stream:
        params: Params = {"container": source.container, "timestamps": "true", "follow": str(follow).lower()}
        if since:
            params = {**params, "sinceTime": f"{since:%Y-%m-%dT%H:%M:%SZ}"}
        elif self._tail is not None and source in self._old:
            params = {**params, "tailLines": self._tail}
        return self._api.stream(f"{self._pods}/{source.pod}/log", params, _SILENCE_SECONDS)

    def running(self, source: _Source) -> bool:
        status = self._api.get(f"{self._pods}/{source.pod}").get("status", {})
        states = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
        return any(each["name"] == source.container and "running" in each["state"] for each in states)

    def parse(self, source: _Source, raw: bytes) -> LogLine | None:
        """None for the kubelet's own complaints, such as that the container has been removed."""
        stamp, _, text = raw.decode(errors="replace").partition(" ")
        try:
            moment = datetime.fromisoformat(stamp).astimezone(UTC)
        except ValueError:
            return None
        job, rank = self._job, None
        text = text.rstrip("\r").rpartition("\r")[2]
        several = job.framework in ("pytorch", "horovod") and job.spec.processes == "PerGpu"
        if several and job.spec.gpus_per_worker > 1:
            if found := _RANK.match(text):  # the launcher has labelled it
                rank, text = int(found[1]), text[found.end() :]
        elif source.trains and not text.startswith("sublet: "):
            rank = source.worker
        return LogLine(moment, source.attempt, source.worker, rank, harmless(text))

    def _read(self, source: _Source) -> Iterator[LogLine]:
        try:
            yield from filter(None, (self.parse(source, raw) for raw in self.open(source, follow=False)))
        except ApiError as error:
            if error.status == 403:
                raise
            if error.status != 404:  # one dead node must not hide the other workers' output
                yield LogLine(EPOCH, source.attempt, source.worker, None, harmless(f"(cannot be read: {error})"))


class _Reader:
    """Follows one container in a thread. Across a lost connection, it neither drops nor repeats a line."""

    def __init__(self, logs: Logs, source: _Source, lines: "queue.Queue[LogLine | SubletError | None]") -> None:
        self._logs, self._source, self._lines = logs, source, lines
        self._stopped = threading.Event()
        self._stream: Stream | None = None
        # sinceTime has whole seconds, so the lines of the last second come again.
        self._second: datetime | None = None
        self._sent: Counter[bytes] = Counter()
        self._first: datetime | None = None
        self.done = False
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        if self._stream:
            self._stream.interrupt()

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                was_running = self._logs.running(self._source)
                self._copy(follow=was_running)
                if not was_running:
                    break
            except SubletError as error:
                if isinstance(error, ApiError) and error.status == 403:
                    self._put(error)
                if not passing(error):
                    break
            self._stopped.wait(0.5)
        self.done = True

    def _copy(self, *, follow: bool) -> None:
        self._stream, repeats = self._logs.open(self._source, follow=follow, since=self._second), self._sent.copy()
        cut = self._first if self._second else None  # what a tail has left out stays out
        if self._stopped.is_set():
            self._stream.interrupt()
        for raw in self._stream:
            if repeats[raw]:
                repeats[raw] -= 1
            elif (line := self._logs.parse(self._source, raw)) and not (cut and line.time < cut):
                if self._second is None or line.time.replace(microsecond=0) > self._second:
                    self._second, self._sent = line.time.replace(microsecond=0), Counter()
                self._first = self._first or line.time
                self._sent[raw] += 1
                self._put(line)

    def _put(self, item: LogLine | SubletError) -> None:
        while not self._stopped.is_set():
            with suppress(queue.Full):
                return self._lines.put(item, timeout=0.5)
        return None
