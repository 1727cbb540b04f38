"""Notice when the training writes to its checkpoint folder, so that the operator knows what a stop would lose."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from .report import Checkpoints, Report

# Logs, metrics and unfinished files often sit beside checkpoints, and do not let a job resume.
_NOT_A_CHECKPOINT = re.compile(
    r"tfevents|^\.nfs|^(logs?|wandb|mlruns)$|^(log|std(out|err))\b|\.(log|out|err|csv|tsv|jsonl|png|lock|tmp|partial)$"
)
_MAX_FILES = 20_000
_LEAST_PAUSE_SECONDS = 1
# The pause between two scans is this many times as long as a scan, to spare a network file system.
_PAUSE_FACTOR = 100
_LAST_SCAN_SECONDS = 3


class CheckpointWatch:
    """Scans in a thread, because a network file system can block any call."""

    def __init__(self, folder: str, report: Report, stop_requested: Callable[[], bool]) -> None:
        self._folder, self._report, self._stop_requested = folder, report, stop_requested
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Scan once more, now that the training has exited."""
        self._ended.set()
        self._thread.join(_LAST_SCAN_SECONDS)

    def _watch(self) -> None:
        # The files' times come from the file server's clock, so they are only ever compared with each other.
        known, seen, last = _newest(self._folder), 0, False
        pause: float = _LEAST_PAUSE_SECONDS
        while not last:
            last, began = self._ended.wait(pause), time.monotonic()
            if (newest := _newest(self._folder)) > known:
                known, seen = newest, seen + 1
                self._report.checkpoints = Checkpoints(seen, began, self._stop_requested())
            pause = max(_LEAST_PAUSE_SECONDS, (time.monotonic() - began) * _PAUSE_FACTOR)


def _newest(folder: str) -> int:
    return max(islice(_times(folder), _MAX_FILES), default=0)


def _times(folder: str) -> Iterator[int]:
    for parent, folders, files in os.walk(folder):
        # Step numbers sort the latest folders first, so that they are reached before the limit.
        folders[:] = sorted(filter(_may_be_checkpoint, folders), key=lambda name: (len(name), name), reverse=True)
        for name in filter(_may_be_checkpoint, files):
            with suppress(OSError):
                file = os.stat(os.path.join(parent, name))
                yield file.st_mtime_ns if file.st_size else 0


def _may_be_checkpoint(name: str) -> bool:
    return not _NOT_A_CHECKPOINT.search(name)
