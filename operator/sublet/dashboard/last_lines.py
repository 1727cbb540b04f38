"""Fetches the last line of each job on the page, in the background, because logs cannot be watched in bulk."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from sublet.api import names
from sublet.client import SubletError
from sublet.client._kube.http import Api, path
from sublet.text import printable
from sublet.views.summaries import JobSummary

_EVERY_SECONDS, _MAX_JOBS = 5, 100


class LastLines:
    def __init__(self, api: Api, on_change: Callable[[], None]) -> None:
        self._api, self._on_change = api, on_change
        self._wanted: Sequence[JobSummary] = ()
        self._final: set[str] = set()
        self._asked, self._stopped = threading.Event(), threading.Event()
        self.lines: dict[str, tuple[str, str]] = {}
        """The time and text of the last line, by the job's uid."""
        threading.Thread(target=self._run, daemon=True).start()

    def ask_for(self, jobs: Sequence[JobSummary] | None = None) -> None:
        """Nothing is fetched while nobody asks, as when the page is closed."""
        self._wanted = self._wanted if jobs is None else [job for job in jobs if job.attempt][:_MAX_JOBS]
        self._asked.set()

    def stop(self) -> None:
        self._stopped.set()
        self._asked.set()

    def _run(self) -> None:
        while self._asked.wait() and not self._stopped.is_set():
            self._asked.clear()
            wanted = {job.uid: job for job in self._wanted}
            self.lines, self._final = (
                {uid: line for uid, line in self.lines.items() if uid in wanted},
                self._final & wanted.keys(),
            )
            for uid, job in wanted.items():
                if uid not in self._final and not self._stopped.is_set():
                    with suppress(SubletError):
                        self._fetch(job)
                    self._final.update([uid] if job.ended else [])
            self._stopped.wait(_EVERY_SECONDS if wanted else 0)

    def _fetch(self, job: JobSummary) -> None:
        selector = f"{names.JOB_LABEL}={job.name},{names.ATTEMPT_LABEL}={job.attempt},{names.WORKER_LABEL}=0"
        for pod in self._api.items(path("v1", "pods", job.namespace), {"labelSelector": selector}):
            where = path("v1", "pods", job.namespace, pod["metadata"]["name"], "log")
            params = {
                "container": names.TRAINER_CONTAINER,
                "tailLines": "1",
                "timestamps": "true",
                "limitBytes": "4000",
            }
            stamp, _, text = (
                b"".join(self._api.stream(where, params, _EVERY_SECONDS)).decode(errors="replace").partition(" ")
            )
            line = stamp, printable(text.rstrip("\r").rpartition("\r")[2], 300)
            if stamp[:1].isdecimal() and self.lines.get(job.uid) != line:
                self.lines = self.lines | {job.uid: line}
                self._on_change()
