"""Runs slow work beside the planning loop, one task at a time for each object."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from sublet.cluster.client import ApiError

log = logging.getLogger(__name__)

_MAX_PAUSE_SECONDS = 30
_FORGET_SECONDS = 600
_FAILING_AFTER = 4

Work = Callable[[], Awaitable[object]]


class WorkQueue:
    """A task that fails affects only its own key, which then backs off exponentially."""

    def __init__(self, on_done: Callable[[], None]) -> None:
        self._on_done = on_done
        self._running: dict[str, asyncio.Task[None]] = {}
        self._failures: dict[str, tuple[int, float]] = {}
        self._tidied_at = 0.0

    def busy(self, key: str) -> bool:
        return key in self._running or self._failures.get(key, (0, 0.0))[1] > time.monotonic()

    def failing(self, key: str) -> bool:
        """Whether the key's work has failed several times in a row, and has not succeeded since."""
        return self._failures.get(key, (0, 0.0))[0] >= _FAILING_AFTER

    def start(self, key: str, work: Work, *, wake: bool = True) -> bool:
        """Starts the work unless its key is busy. With `wake`, the end of the work triggers a cycle."""
        if self.busy(key):
            return False
        self._running[key] = asyncio.create_task(self._run(key, work, wake), name=key)
        return True

    async def cancel(self) -> None:
        tasks = tuple(self._running.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, key: str, work: Work, wake: bool) -> None:
        try:
            await work()
            self._failures.pop(key, None)
        except Exception as error:
            self._pause(key)
            if not isinstance(error, ApiError):
                log.exception("%s failed", key)
            elif error.status not in (404, 409):  # 404 and 409 only mean that the cache was behind.
                log.warning("%s: %s", key, error.loggable)
        finally:
            del self._running[key]
            if wake:
                self._on_done()

    def _pause(self, key: str) -> None:
        now = time.monotonic()
        failures = self._failures.get(key, (0, 0.0))[0] + 1
        if now > self._tidied_at + _MAX_PAUSE_SECONDS:
            self._failures = {k: v for k, v in self._failures.items() if v[1] > now - _FORGET_SECONDS}
            self._tidied_at = now
        self._failures[key] = failures, now + min(_MAX_PAUSE_SECONDS, 0.05 * 2 ** min(failures, 16))
