"""Keep a worker's log and files while it runs, and finish that before the worker exits."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from ..errors import Interrupted, LaunchError
from ..gang import Gang
from ..loop import Loop
from ..output import copy_log_to, log_line
from .file_copy import FileCopy
from .folder import Writer
from .log_copy import LogCopy
from .remote import Refused, is_unreachable, output_folder

FIRST_LINE = "Keeping this worker's log and files."
"""This begins the log. If the kubelet still has it, then it has rotated nothing away."""
SYNC_REQUEST = "/dev/shm/.sublet-sync"
"""A client creates this file to have everything copied now. It is deleted when that is done."""
_NOT_KEPT_EXIT_CODE = 74
_START_SECONDS, _FINISH_SECONDS = 20, 300
_LEAST_PAUSE_SECONDS, _PAUSE_FACTOR = 15, 10


class Keeper:
    def __init__(self, settings: Mapping[str, str], gang: Gang, loop: Loop) -> None:
        self._loop, self._claim, self._folder = loop, settings["claim"], output_folder(settings)
        writer = Writer(settings["uid"], int(settings["attempt"]), gang.worker)
        self._log, self._files = LogCopy(self._folder, writer), FileCopy(self._folder, writer, os.getcwd())
        self._request = settings.get("syncRequest", SYNC_REQUEST)
        self._syncing = threading.Lock()
        self._problem: str | None = None
        self._was_writable = False
        copy_log_to(self._log.add)
        log_line(FIRST_LINE)

    def start(self) -> None:
        """Check that the folder can be written, so that the user learns of a problem before training begins."""
        self._was_writable = self._retry(self._folder.prepare, _START_SECONDS)
        if self._loop.stop_requested:
            raise Interrupted(signal.SIGTERM)
        if not self._was_writable:
            log_line(
                f"Warning: the claim {self._claim} cannot be written ({self._problem}), so this worker's log and files "
                "may not be kept. A NetworkPolicy must let workers reach the pod sublet-output-*."
            )
        threading.Thread(target=self._sync_periodically, daemon=True).start()

    def finish(self, *, has_failed: bool) -> None:
        """Copy the rest. Raise LaunchError if files are lost that the user had reason to expect."""
        if not self._retry(self._sync_everything, _FINISH_SECONDS if self._was_writable else 0):
            message = f"Files are lost, because they could not be kept in the claim {self._claim}: {self._problem}"
            if self._was_writable and not (has_failed or self._loop.stop_requested):
                raise LaunchError(f"{message}. Make room there, or write scratch files to /tmp.", _NOT_KEPT_EXIT_CODE)
            log_line(f"{message}.")

    def close(self) -> None:
        self._retry(self._log.flush, _START_SECONDS if self._was_writable else 0)

    def _sync_everything(self) -> None:
        with self._syncing:
            failed = self._files.sync(everything=True)
        if failed:
            name, error = next(iter(failed.items()))
            others = f" and {len(failed) - 1} more" if len(failed) > 1 else ""
            kind = OSError if is_unreachable(error) else Refused
            raise kind(f"{name}{others}: {error.strerror or error}")

    def _retry(self, attempt: Callable[[], None], seconds: float) -> bool:
        """Repeat an attempt for as long as the server does not answer, up to `seconds`. Return whether it succeeded.

        It runs in a thread, because a volume can block any call.
        """
        deadline = time.monotonic() + seconds
        succeeded: list[bool] = []

        def repeat() -> None:
            while not succeeded:
                try:
                    attempt()
                    succeeded.append(True)
                except OSError as error:
                    self._problem = error.strerror or str(error)
                    if not is_unreachable(error) or time.monotonic() > deadline:
                        return
                    time.sleep(0.5)

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        thread.join(0.05)
        while thread.is_alive():
            self._loop.tick()
        return bool(succeeded)

    def _sync_periodically(self) -> None:
        due = time.monotonic() + _LEAST_PAUSE_SECONDS
        while True:
            time.sleep(0.2)
            if (asked := os.path.exists(self._request)) or time.monotonic() > due:
                began = time.monotonic()
                with self._syncing:
                    self._files.sync(everything=asked)
                due = time.monotonic() + max(_LEAST_PAUSE_SECONDS, (time.monotonic() - began) * _PAUSE_FACTOR)
                if asked:
                    with suppress(OSError):
                        os.unlink(self._request)
