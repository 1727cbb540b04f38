"""Confines an unexpected exception to the object or the step that raised it."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

_QUIET_SECONDS = 60


class ErrorLog:
    """Logs each subject's exception once a minute, because the same one is likely to recur in every cycle."""

    def __init__(self) -> None:
        self._logged: set[str] = set()
        self._quiet_until = 0.0

    def record(self, subject: str) -> None:
        """Logs the exception that is being handled."""
        if (now := time.monotonic()) >= self._quiet_until:
            self._logged, self._quiet_until = set(), now + _QUIET_SECONDS
        if subject not in self._logged:
            self._logged.add(subject)
            log.exception("Cannot handle %s", subject)

    @contextmanager
    def isolating(self, subject: str) -> Iterator[None]:
        """Logs an exception from the block, and carries on after it."""
        try:
            yield
        except Exception:
            self.record(subject)
